"""What the leader knows of each node: whether it answers, how its clock stands, and how fast it steps."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from wattsmith.job.listener import IN_STEP, IN_STEP_SHARE, KINDS
from wattsmith.nodes.messages import NodeUsage, Report, StepCount

TRIPS = 64  # over so many, two clocks drift apart by far less than a trip takes
ASTRAY_ROUNDS = 4


@dataclass
class Seat:
    report: Report | None = None  # the last
    heard_s: float = 0.0
    asked: tuple[int, float] | None = None  # the round that it has yet to answer, and when it was called
    part: NodeUsage | None = None
    gone: bool = False
    offset_s: float = 0.0  # its clock less the leader's
    _trips: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=TRIPS))

    @property
    def host(self) -> str | None:
        return self.part.host if self.part else self.report.profile.host if self.report else None

    @property
    def running(self) -> bool:
        return self.report is not None and not (self.part or self.gone)

    def hear(self, report: Report, now_s: float) -> None:
        """The report was made between the call and now, so the quickest trip says most of its clock."""
        if self.asked and self.asked[0] != report.round:
            return
        if self.asked:
            self._trips.append((now_s - self.asked[1], report.time_s - (now_s + self.asked[1]) / 2))
            self.offset_s = min(self._trips)[1]
        self.report, self.heard_s, self.asked = report, now_s, None


def pacer(progress: Mapping[int, StepCount]) -> int | None:
    """The seat whose marks speak for the job. Often only one rank prints its steps."""
    return min(((KINDS.index(one.signal), seat) for seat, one in progress.items() if one.signal), default=(0, None))[1]


class Stride:
    """Tells ranks, which wait for each other, from tasks that merely share a launcher."""

    def __init__(self) -> None:
        self.independent = False
        self._paired: dict[int, tuple[tuple[int, ...], float, float, float]] = {}
        self._astray: dict[int, int] = {}
        self._steps: dict[int, float] = {}

    def compare(self, progress: Mapping[int, StepCount], lead: int, now_s: float, apart_s: float) -> None:
        """`apart_s` is how long the nodes took to answer."""
        ours = progress[lead]
        for seat, theirs in progress.items():
            self.independent |= theirs.independent
            before, self._steps[seat] = self._steps.get(seat), theirs.steps or 0
            if seat == lead or theirs.signal != ours.signal or not (ours.steps and theirs.steps) or before is None:
                continue
            if theirs.steps <= before:
                continue
            sources = (lead, ours.source, theirs.source)
            if seat not in self._paired or self._paired[seat][0] != sources:
                self._paired[seat] = (sources, now_s, ours.steps, theirs.steps)
            _, then_s, ours_then, theirs_then = self._paired[seat]
            made = ours.steps - ours_then
            leeway = IN_STEP + made * (IN_STEP_SHARE + (0.5 + apart_s) / max(now_s - then_s, 0.5))
            astray = abs(theirs.steps - theirs_then - made) > leeway
            self._astray[seat] = self._astray.get(seat, 0) + 1 if astray else 0
            self.independent |= self._astray[seat] >= ASTRAY_ROUNDS

    def forget(self) -> None:
        """Some nodes may have started their ranks again."""
        self._paired.clear()
