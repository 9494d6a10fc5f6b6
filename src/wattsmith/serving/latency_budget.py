"""Keep the requests' mean latency within a budget, and spend that where it saves the most energy."""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from wattsmith.governor.account import Uncertain
from wattsmith.governor.knots import Array
from wattsmith.serving.delay import Delay
from wattsmith.serving.outlook import LoadState, Outlook
from wattsmith.serving.params import LatencyParams

BISECTIONS = 10
LOG_MULTIPLIERS = (-3.0, 12.0)  # in watts for a second of latency added each second


class LatencyBudget:
    def __init__(self, budget: float, delay: Delay, params: LatencyParams) -> None:
        self._budget, self._delay, self._params = budget, delay, params
        self._added = Uncertain()
        self._past: deque[tuple[float, ...]] = deque(maxlen=params.states)
        self._served_s = 0.0

    def add(self, state: LoadState, seconds: float, latency_s: float) -> None:
        """The server has been in this state for so long, and its requests have gathered so much latency."""
        self._past.append((*state, seconds, latency_s))
        self._served_s += seconds
        self._added = self._delay.added_s

    def _spare_s(self, z: float) -> float:
        """The budget in hand, were the added latency `z` standard deviations above its estimate."""
        added_s = self._added.mean + z * math.sqrt(self._added.variance)
        return self._budget * self._delay.latency_s - (1 + self._budget) * added_s

    @property
    def spare_s(self) -> float:
        return self._spare_s(self._params.pacing_z)

    def affords(self, added_rate: Array, running: float, busy_s: float, idle_s: float) -> NDArray[np.bool_]:
        """The chance constraint, for a busy and an idle server that keep each candidate for so long.

        While the estimate itself is within the budget, a busy server may always spend part of what it earns.
        """
        spare_s = self._spare_s(self._params.limit_z)
        if self._spare_s(0) > 0:
            spare_s = max(spare_s, 0)
        costs_s = added_rate * (np.array(self._params.cost_margins) * (busy_s, idle_s))[:, None]
        affords: NDArray[np.bool_] = costs_s <= spare_s + np.array([[self._budget * running * busy_s], [0]])
        return affords

    def max_passed_on_s(self, mean_latency_s: float) -> float:
        """Every request of a burst waits for the time that was lost at its start."""
        return self._params.max_passed_on * self._budget * mean_latency_s

    @property
    def states(self) -> Array:
        return np.array(self._past)[:, :-2]

    def multiplier(self, past: Outlook, one_setting: bool) -> float:
        """The lowest Lagrange multiplier at which the recent states would have spent no more than can be afforded."""
        seconds, latencies_s = np.array(self._past)[:, -2:].T
        params = self._params
        allowance = self._budget / (1 + self._budget)
        earning = allowance * latencies_s.sum() / seconds.sum()
        usual = max(earning, allowance * self._delay.latency_s / self._served_s)  # an idle server earns nothing
        horizon_s = min(params.horizon_s[0] + params.horizon_share * self._served_s, params.horizon_s[1])
        affordable_s = min(earning + self.spare_s / horizon_s, params.max_pace * usual) * seconds.sum()
        low, high = LOG_MULTIPLIERS
        rows = np.arange(len(seconds))
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            scores = past.power_w + np.exp(middle) * past.added_rate
            chosen = scores.argmin(axis=1)
            if one_setting:  # for all states but those that it would overload
                best = (seconds @ np.where(np.isfinite(scores), scores, scores[:, :1])).argmin()
                chosen = np.where(np.isfinite(scores[:, best]), best, 0)
            low, high = (middle, high) if past.added_rate[rows, chosen] @ seconds > affordable_s else (low, middle)
        return float(np.exp(high))
