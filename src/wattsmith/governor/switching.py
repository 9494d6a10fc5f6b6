"""How long a new setting takes to hold on this machine, measured from the clocks that follow each switch."""

import math
from collections import deque

from wattsmith.core.observation import Observation
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.governor.params import DEFAULTS, SwitchParams

ASSUMED_S = DEFAULTS.switch.assumed_s


class SwitchTimer:
    def __init__(self, params: SwitchParams) -> None:
        self._params = params
        self.written_s = -math.inf  # when the last setting had been written to every GPU
        self._lags_s: deque[float] = deque(maxlen=params.history)
        self._before = self._after = AS_FOUND
        self._pending_s: float | None = None  # how long the switch under way has been seen not to hold
        self._clocks: list[int] = []  # at the last observation
        self._visible = False  # whether that switch moves the clocks far enough to be timed

    @property
    def switch_s(self) -> float:
        """From the write until the GPUs have surely followed. One odd measurement is passed over."""
        lags_s, params = sorted(self._lags_s)[-2:], self._params
        return max(lags_s[0] + params.margin_s, params.assumed_s) if lags_s else params.assumed_s

    @property
    def lags_s(self) -> list[float]:
        """For how long each of the last switches was seen not to hold."""
        return list(self._lags_s)

    @property
    def excess_s(self) -> float:
        """By how much a switch is slower than the length of a hold allows for."""
        return self.switch_s - self._params.assumed_s

    @property
    def pending(self) -> bool:
        """Whether the core clocks have yet to follow the last switch."""
        return self._pending_s is not None

    @property
    def ceiling_mhz(self) -> int | None:
        """The one that the core clocks obey just now."""
        return (self._before if self.pending else self._after).core_mhz

    def begin(self, now_s: float, before: Setting, after: Setting) -> None:
        self.written_s, self._before, self._after = now_s, before, after
        self._pending_s = 0.0 if before.core_mhz != after.core_mhz else None
        self._visible = bool(self._clocks) and self._lags_behind(self._clocks)

    def holds(self, now_s: float) -> bool:
        return not self.pending and now_s - self.written_s >= self.switch_s

    def observe(self, now: Observation) -> None:
        clocks = self._clocks = [gpu.core_mhz for gpu in now.gpus if gpu.core_mhz]
        if self._pending_s is None:
            return
        elapsed_s = now.time_s - self.written_s
        if not clocks or now.idle or elapsed_s > self._params.timeout_s:
            self._pending_s = None
        elif self._lags_behind(clocks):
            self._pending_s = max(elapsed_s, 0.0)
        else:
            if self._visible:
                self._lags_s.append(self._pending_s)
            self._pending_s = None

    def _lags_behind(self, clocks: list[int]) -> bool:
        old_mhz, new_mhz = self._before.core_mhz or math.inf, self._after.core_mhz or math.inf
        if new_mhz < old_mhz:
            return max(clocks) > self._params.above_ceiling * new_mhz
        return old_mhz in clocks
