"""Know a phase again, whether from earlier in this run or from an earlier run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from wattsmith.core.lesson import Lesson
from wattsmith.core.setting import Setting
from wattsmith.governor import lesson as lessons
from wattsmith.governor.curve import Curve, chart
from wattsmith.governor.phase import Phase

MOST = 8
LOOKS_FOR_S = 20.0  # of a phase's age: by then it has learnt much the same by itself
SHORT_LIVED_S = 12.0


@dataclass(eq=False)
class _Work:
    """One kind of phase."""

    lesson: Lesson | None
    inherited: bool = False  # from an earlier run
    refuted: bool = False
    curve: Curve | None = None
    seconds_at: Counter[Setting] = field(default_factory=Counter)


class Recall:
    def __init__(self, inherited: Sequence[Lesson] = ()) -> None:
        self.remembered = False  # whether an earlier run's lesson has been borne out
        self._works = [_Work(lesson, inherited=True) for lesson in inherited[:MOST]]
        self._recalled: _Work | None = None

    def review(self, phase: Phase) -> None:
        """After each lap: rest the phase on the lesson that it looks like, for as long as it bears that out."""
        if not phase.time.informed or not (phase.time.young and phase.power.young):
            return
        work = self._recalled
        if work and phase.lesson and lessons.refuted(phase.lesson, phase):
            work.refuted, work = True, None
        elif phase.age_s < LOOKS_FOR_S and not phase.in_doubt:
            work = self._nearest(phase, [work for work in self._works if not work.refuted])
        if work is self._recalled:
            return
        self._recalled = work
        phase.lesson = lesson = work.lesson if work else None
        time, power, depths = phase.time_prior, phase.power_prior, phase.ladder.mem_depths
        if lesson:
            time = lessons.informed_prior(time, lesson.time, lesson, depths)
            power = lessons.informed_prior(power, lesson.power, lesson, depths)
        phase.ladder.expect(lesson.responses if lesson else ())
        phase.time.start_from(time)
        phase.power.start_from(power)

    def _nearest(self, phase: Phase, works: Sequence[_Work]) -> _Work | None:
        apart = [(lessons.distance(work.lesson, phase), work) for work in works if work.lesson]
        alike = [(0 if work is self._recalled else distance, work) for distance, work in apart if distance < 1]
        return min(alike, key=lambda pair: pair[0])[1] if alike else None

    def file(self, phase: Phase, seconds_at: Counter[Setting], trusted: bool) -> None:
        """A phase has ended."""
        work, self._recalled = self._recalled, None
        if work and phase.changed and phase.age_s < SHORT_LIVED_S:
            work.refuted = True
        if not trusted or not phase.power.informed:
            return
        self.remembered |= bool(work and work.inherited and not work.refuted and phase.deepest_timed)
        lesson = lessons.draw(phase)
        work = work or self._nearest(phase, [work for work in self._works if work.refuted]) or _Work(None)
        if lesson and not (work.refuted and phase.age_s < SHORT_LIVED_S):
            work.lesson, work.refuted = lesson, False
        work.seconds_at.update(seconds_at)
        work.curve = chart(phase, work.seconds_at)
        others = [other for other in self._works if other is not work]
        if len(others) >= MOST:
            others.remove(min(reversed(others), key=lambda other: other.seconds_at.total()))
        self._works = [work, *others]

    def lessons(self) -> list[Lesson]:
        return [work.lesson for work in self._works if work.lesson and not work.refuted]

    def curves(self) -> list[Curve]:
        """The longest phase's first."""
        return sorted((work.curve for work in self._works if work.curve), key=lambda curve: -curve.duration_s)
