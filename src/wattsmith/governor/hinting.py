"""How far the budget trusts memory utilisation, where that is the only sign of speed."""

import math
from collections import Counter

from wattsmith.governor import grid
from wattsmith.governor.account import Account
from wattsmith.governor.grid import KNOTS, Array
from wattsmith.governor.learner import Learner
from wattsmith.governor.priors import MIN_TRAFFIC_GAIN
from wattsmith.governor.stretch import Stretch
from wattsmith.progress.hint import SATURATED_DEPTH, SATURATED_SLOPE
from wattsmith.progress.reading import Reading, Sign

SCALING_DEPTH = 0.7  # any deeper, and some GPUs slow a job by more than their clock
STEEPEST = 1.05
MEASURED_SHARE = 0.25
CREDIT_MEMORY_S = 120.0


class Gain:
    """The lowest power of speed that memory utilisation may follow.

    A slight slowdown with a high gain looks like a large one with a low gain. The prior would choose between them by
    the curve's shape, which is too little to stake the budget on.
    """

    def __init__(self) -> None:
        self.least = MIN_TRAFFIC_GAIN
        self._hinted = False  # the last lap
        self._hinted_s = self._measured_s = 0.0  # the most that each kind of lap can have lost

    @property
    def matters(self) -> bool:
        """Whether the curve rests on little else."""
        return self._measured_s < MEASURED_SHARE * self._hinted_s or (self._hinted and not self._measured_s)

    def note(self, learner: Learner, row: Array, lead: Reading, bound_s: float, anchored: bool) -> None:
        """`anchored` says that the lead has been read as found, without which it says nothing of the curve."""
        self._hinted = lead.sign == Sign.TRAFFIC
        if not self._hinted:
            self._measured_s += bound_s * anchored
            return
        self._hinted_s += bound_s
        # No job slows much more than its clock, so a hint that falls further has a gain to match.
        depth = float(row[: len(KNOTS)] @ KNOTS)
        if SCALING_DEPTH / 2 <= depth <= STEEPEST * SCALING_DEPTH and learner.knows(Sign.TRAFFIC):
            found, doubt = learner.expected(Sign.TRAFFIC, grid.as_found(len(row) // len(KNOTS)))
            fall = lead.value - found - 2 * math.sqrt(doubt + learner.variance(lead))
            self.least = max(self.least, fall / (STEEPEST * depth))


class Credit:
    """A job that keeps its memory saturated is charged only a share of the clock ratio."""

    def __init__(self) -> None:
        self.granted = False
        self._recent_s = 0.0  # which is taken back if the memory does not stay saturated

    def book(self, stretch: Stretch, worth_j: float, granted: bool) -> Account:
        """What to add to the account of a stretch that has been charged the whole ratio."""
        self.granted = granted
        shallow = stretch.bound_s <= SATURATED_DEPTH * stretch.busy_s
        credit_s = (1 - SATURATED_SLOPE) * stretch.bound_s * shallow if granted else -self._recent_s
        self._recent_s = (self._recent_s + credit_s) * math.exp(-stretch.seconds / CREDIT_MEMORY_S)
        return Account(
            bound_s=-credit_s,
            bound_j=-credit_s * worth_j / (stretch.busy_s or math.inf),
            timed_s=Counter({"utilisation": granted * stretch.busy_s}),
            untimed_s=-granted * stretch.busy_s,
        )
