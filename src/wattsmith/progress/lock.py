"""Find a running job's period, keep hold of it, and let go of one that misleads."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from wattsmith.progress.period import Detection, Series, detect
from wattsmith.progress.reading import Reading, Sign
from wattsmith.progress.trace import Trace
from wattsmith.progress.tracker import Tracker, without_dips

MIN_READ_S = 2.0
FIRST_SEARCH_S, SEARCH_GROWTH = 1.5, 1.12  # a period is sought each time that the trace has grown so much
SEARCH_SHARE = 0.05  # of the job's age, between searches
MARGIN = 0.1  # how far a period may change by itself between two laps
MISSES = 3  # in the last five laps, and a period is given up
MIN_REFRESHES = 3.5  # a shorter period is hard to tell from its mirror image about the sensor's own
STRIKES = 2  # a period that has misled so often is not taken up again
PROBATION = 10  # laps. A period that is lost so soon was a beat, or a chance.
UNKNOWN_LEVEL, SAME_PERIOD = 1.0, 0.3
STEEPEST_HINT, HINT_SLACK = 2.2, 0.05
CROSS_CHECKS = 40  # after so many, a change in traffic is the job's own
REMEMBERED_SHAPES = 4


@dataclass(frozen=True)
class Clocks:
    """Logarithms of how far they are turned down."""

    core: float = 0.0
    memory: float = 0.0

    def below(self, other: "Clocks") -> float:
        """The most that a job can slow on coming here from there."""
        return max(self.core - other.core, 0) + max(self.memory - other.memory, 0)


class Periods:
    """What holds across a job's phases."""

    def __init__(self) -> None:
        self.known: deque[tuple[Tracker, Clocks]] = deque(maxlen=REMEMBERED_SHAPES)  # and where each last matched
        self.false_s: list[float] = []  # periods that proved not to follow the job's work
        self.began_s: float | None = None
        self.searched_s = -math.inf


class Lock:
    """Over one phase."""

    def __init__(self, periods: Periods, trace: Trace) -> None:
        self.tracker: Tracker | None = None
        self.misled = False  # what was learnt from the period cannot be trusted
        self._periods, self._trace = periods, trace
        periods.began_s = trace.now_s if periods.began_s is None else periods.began_s
        periods.searched_s = -math.inf
        self._matched_at = Clocks()
        self._steered = False  # whether the period has said anything of the curve
        self._matches: deque[bool] = deque(maxlen=5)
        self._search_at_s = FIRST_SEARCH_S
        self._baseline: tuple[float, float, Reading] | None = None  # core depth, pace and traffic, high up
        self._laps = self._checks = self._contradictions = 0

    def restart(self) -> None:
        """The trace has begun again."""
        self._search_at_s = FIRST_SEARCH_S

    def read(self, channels: Sequence[Series], clocks: Clocks, paused: bool) -> Reading | None:
        """The period over a lap's samples."""
        return self._follow(channels, clocks, paused) if self.tracker else self._search(clocks)

    def _follow(self, channels: Sequence[Series], clocks: Clocks, paused: bool) -> Reading | None:
        assert self.tracker is not None
        pace = _match(self.tracker, self._matched_at, channels, clocks)
        if pace:
            self._steered |= clocks.below(self._matched_at) > 0.02
            self._matched_at = clocks
            self._periods.known[0] = (self.tracker, clocks)
        if pace or not paused:
            self._matches.append(pace is not None)
        self._laps += 1
        if self._matches.count(False) >= MISSES:
            self._drop(as_false=self._laps <= PROBATION and self._steered)
        return pace

    def _search(self, clocks: Clocks) -> Reading | None:
        periods, trace = self._periods, self._trace
        waited = trace.now_s - periods.searched_s >= min(SEARCH_SHARE * (trace.now_s - (periods.began_s or 0)), 60)
        if trace.seconds < self._search_at_s or not waited:
            return None
        self._search_at_s, periods.searched_s = min(SEARCH_GROWTH * trace.seconds, trace.seconds + 30), trace.now_s
        if not self._matches:  # a phase often has the shape of an earlier one
            for known in list(periods.known):
                if trace.seconds >= known[0].needs_s and (pace := _match(*known, self._recent(known[0]), clocks)):
                    periods.known.remove(known)
                    return self._lock(known[0], clocks, pace)
        whole = trace.channels(trace.since_s)
        found = _detect(*whole)
        period_s = found.period_s
        if period_s is None or found.to_s < trace.now_s - 2 * period_s - 1:
            return None
        if sum(abs(math.log(period_s / false_s)) < SAME_PERIOD for false_s in periods.false_s) >= STRIKES:
            return None
        tracker = Tracker(whole, period_s)
        pace = _match(tracker, clocks, self._recent(tracker), clocks) if tracker.refreshes >= MIN_REFRESHES else None
        return pace and self._lock(tracker, clocks, pace)

    def _recent(self, tracker: Tracker) -> list[Series]:
        """A reading is of now, so it must not reach back into a warm-up."""
        return self._trace.channels(self._trace.now_s - max(1.2 * tracker.needs_s, MIN_READ_S))

    def _lock(self, tracker: Tracker, clocks: Clocks, pace: Reading) -> Reading:
        self.tracker, self._matched_at, self._baseline = tracker, clocks, None
        self._periods.known.appendleft((tracker, clocks))
        self._laps = self._checks = self._contradictions = 0
        self._steered = False
        self._matches.clear()
        self._matches.append(True)
        return replace(pace, jump=UNKNOWN_LEVEL)  # found again, it may be another multiple of the job's step

    def cross_check(self, depth: float, pace: float, traffic: Reading) -> None:
        """A timer or a beat against the sensor has a period too, but one that does not lengthen as work slows."""
        if self._checks >= CROSS_CHECKS:
            return
        if self._baseline is None or depth <= self._baseline[0]:
            self._baseline = (depth, pace, traffic)
            return
        then_depth, then_pace, then = self._baseline
        self._checks += depth > then_depth + HINT_SLACK
        allowed = STEEPEST_HINT * max(pace - then_pace, 0) + HINT_SLACK + 2.5 * math.sqrt(traffic.doubt + then.doubt)
        self._contradictions = max(self._contradictions + (2 if traffic.value - then.value > allowed else -1), 0)
        if self._contradictions >= 3:
            self._drop(as_false=True)

    def _drop(self, as_false: bool) -> None:
        if as_false and self.tracker:
            self.misled = True
            self._periods.false_s = [*self._periods.false_s[-7:], self.tracker.period_s]
            self._periods.known.popleft()
        self.tracker = None


def _detect(power: Series, *utilisations: Series) -> Detection:
    found = detect(power, *utilisations)
    calm = without_dips(power.values)
    if found.period_s is None and len(calm) and calm.var() < power.values.var() / 2:
        return detect(Series(power.time_s, calm), *utilisations)
    return found


def _match(tracker: Tracker, last_at: Clocks, channels: Sequence[Series], clocks: Clocks) -> Reading | None:
    match = tracker.match(channels, last_at.below(clocks) + MARGIN, clocks.below(last_at) + MARGIN)
    return Reading(Sign.PACE, math.log(match.period_s), match.cycles, match.doubt) if match else None
