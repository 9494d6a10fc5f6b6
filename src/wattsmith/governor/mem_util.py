"""How far the budget trusts memory utilisation, where that is the only signal of speed."""

import math
from collections import Counter

from wattsmith.governor import knots
from wattsmith.governor.account import Account
from wattsmith.governor.estimator import CurveEstimator
from wattsmith.governor.knots import KNOTS, Array
from wattsmith.governor.params import GovernorParams, MemUtilParams
from wattsmith.governor.window import Window
from wattsmith.progress.signals import ProgressSignal, SignalReading


class GainBound:
    """A lower bound on the gain: the power of speed that memory utilisation follows.

    A slight slowdown with a high gain looks like a large one with a low gain. The prior would choose between them by
    the curve's shape, which is too little to stake the budget on.
    """

    def __init__(self, params: GovernorParams) -> None:
        self.lowest = params.signals[ProgressSignal.MEM_UTIL].low_gain
        self._params, self._z = params.mem_util, params.filter.bound_z
        self._by_proxy = False  # whether memory utilisation timed the last window
        self._proxy_s = self._measured_s = 0.0  # the most that each kind of window can have lost

    @property
    def matters(self) -> bool:
        """Whether the curve rests on little but memory utilisation."""
        mostly_proxy = self._measured_s < self._params.measured_share * self._proxy_s
        return mostly_proxy or (self._by_proxy and not self._measured_s)

    def add(self, time: CurveEstimator, row: Array, reading: SignalReading, max_loss_s: float, anchored: bool) -> None:
        """`anchored` says that the signal has been read as found, without which it says nothing of the curve."""
        self._by_proxy = reading.signal == ProgressSignal.MEM_UTIL
        if not self._by_proxy:
            self._measured_s += max_loss_s if anchored else 0.0
            return
        self._proxy_s += max_loss_s
        # No job slows much more than its clock, so a signal that falls further has a gain to match.
        log_ratio, probe, max_slope = (
            float(row[: len(KNOTS)] @ KNOTS),
            self._params.probe_log_ratio,
            self._params.max_slope,
        )
        if probe / 2 <= log_ratio <= max_slope * probe and time.knows(reading.signal):
            found, variance = time.expected(reading.signal, knots.as_found(len(row) // len(KNOTS)))
            fall = reading.value - found - self._z * math.sqrt(variance + time.variance(reading))
            self.lowest = max(self.lowest, fall / (max_slope * log_ratio))


class SaturationDiscount:
    """A job that keeps its memory saturated is charged only a share of the clock ratio."""

    def __init__(self, params: MemUtilParams) -> None:
        self.granted = False
        self._params = params
        self._recent_s = 0.0  # which is taken back if the memory does not stay saturated

    def book(self, window: Window, found_j: float, granted: bool) -> Account:
        """What to add to the account of a window that has been charged the whole ratio."""
        self.granted, params = granted, self._params
        if granted:
            in_range = window.max_loss_s <= params.saturated_log_ratio * window.busy_s
            discount_s, timed_s = (1 - params.saturated_slope) * window.max_loss_s if in_range else 0.0, window.busy_s
        else:
            discount_s, timed_s = -self._recent_s, 0.0
        self._recent_s = (self._recent_s + discount_s) * math.exp(-window.seconds / params.discount_decay_s)
        discount_j, by_signal = discount_s * found_j / (window.busy_s or math.inf), Counter({"utilisation": timed_s})
        return Account(
            untimed_max_loss_s=-discount_s, untimed_max_loss_j=-discount_j, timed_s=by_signal, untimed_s=-timed_s
        )
