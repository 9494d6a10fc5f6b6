"""The laps that give a change of phase away. They may belong to the next phase, where the curve says nothing."""

from collections import deque
from typing import NamedTuple

MARGIN = 0.01
MAX_LAPS = 20


class _Lap(NamedTuple):
    seconds: float
    steps: float
    bound_s: float


class Suspects:
    def __init__(self) -> None:
        self.bound_s = 0.0  # the most that those which were charged by the curve can have lost
        self._laps: deque[_Lap] = deque(maxlen=MAX_LAPS)

    def add(self, seconds: float, steps: float | None, bound_s: float, timed_share: float) -> None:
        self.bound_s += timed_share * bound_s
        if steps:
            self._laps.append(_Lap(seconds, steps, bound_s))

    def refund_s(self, old_step_s: float, new_step_s: float) -> float:
        """They were charged by the clock ratio. But their steps were of the old kind or the new, now both timed."""
        step_s = min(old_step_s, new_step_s) * (1 - MARGIN)
        lost_s = max(sum(lap.seconds - lap.steps * step_s for lap in self._laps), 0)
        return max(sum(lap.bound_s for lap in self._laps) - lost_s, 0)
