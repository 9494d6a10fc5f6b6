"""What the leader knows of each node: whether it answers, how far its clock is off, and how fast it steps."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from wattsmith.job.listener import IN_STEP, IN_STEP_SHARE, KINDS
from wattsmith.nodes.messages import NodeUsage, Report, StepCount

ROUND_TRIPS = 64  # that are kept: over so many, two clocks drift apart by far less than one takes
MAX_ROUNDS_APART = 4  # after which the nodes are taken to step independently


@dataclass
class Peer:
    report: Report | None = None  # the last
    heard_s: float = 0.0
    asked: tuple[int, float] | None = None  # the round that it has yet to answer, and when it was polled
    usage: NodeUsage | None = None
    gone: bool = False
    offset_s: float = 0.0  # its clock less the leader's
    _trips: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=ROUND_TRIPS))

    @property
    def host(self) -> str | None:
        return self.usage.host if self.usage else self.report.profile.host if self.report else None

    @property
    def running(self) -> bool:
        return self.report is not None and not (self.usage or self.gone)

    def receive(self, report: Report, now_s: float) -> None:
        """Cristian's algorithm: the report was made between the poll and now, so the quickest trip is the surest."""
        if self.asked and self.asked[0] != report.round:
            return
        if self.asked:
            self._trips.append((now_s - self.asked[1], report.time_s - (now_s + self.asked[1]) / 2))
            self.offset_s = min(self._trips)[1]
        self.report, self.heard_s, self.asked = report, now_s, None


def step_rank(progress: Mapping[int, StepCount]) -> int | None:
    """The rank whose step events stand for the job's. Often only one rank prints its steps."""
    return min(((KINDS.index(one.signal), rank) for rank, one in progress.items() if one.signal), default=(0, None))[1]


class LockstepCheck:
    """Tells ranks, which wait for each other, from tasks that merely share a launcher."""

    def __init__(self) -> None:
        self.independent = False
        self._paired: dict[int, tuple[tuple[int, ...], float, float, float]] = {}  # sources, time, both counts
        self._rounds_apart: dict[int, int] = {}
        self._steps: dict[int, float] = {}

    def compare(self, progress: Mapping[int, StepCount], lead: int, now_s: float, apart_s: float) -> None:
        """`apart_s` is how long the nodes took to answer."""
        ours = progress[lead]
        for rank, theirs in progress.items():
            self.independent |= theirs.independent
            before, self._steps[rank] = self._steps.get(rank), theirs.steps or 0
            if rank == lead or theirs.signal != ours.signal or not (ours.steps and theirs.steps) or before is None:
                continue
            if theirs.steps <= before:
                continue
            sources = (lead, ours.source, theirs.source)
            if rank not in self._paired or self._paired[rank][0] != sources:
                self._paired[rank] = (sources, now_s, ours.steps, theirs.steps)
            _, then_s, ours_then, theirs_then = self._paired[rank]
            made = ours.steps - ours_then
            tolerance = IN_STEP + made * (IN_STEP_SHARE + (0.5 + apart_s) / max(now_s - then_s, 0.5))
            apart = abs(theirs.steps - theirs_then - made) > tolerance
            self._rounds_apart[rank] = self._rounds_apart.get(rank, 0) + 1 if apart else 0
            self.independent |= self._rounds_apart[rank] >= MAX_ROUNDS_APART

    def forget(self) -> None:
        """Some nodes may have started their ranks again."""
        self._paired.clear()
