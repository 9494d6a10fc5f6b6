"""What the recent requests would have got at other settings, by replaying them."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wattsmith.governor.knots import Array
from wattsmith.serving import history
from wattsmith.serving.history import SettingHistory
from wattsmith.serving.replay import Replayed, Schedule, replay, time_lost
from wattsmith.serving.timing import PASS, SEQUENCE, TOKEN
from wattsmith.serving.traffic import Traffic


class Counterfactual:
    def __init__(self, traffic: Traffic, settings: SettingHistory, times: Array) -> None:
        rows = settings.rows
        self.requests, self.times = traffic.requests(times[TOKEN, 0]), times
        # The first stretch, as found, holds the requests that came before the history began.
        begin_s = min(rows[0, history.START], traffic.arrivals_s[0]) - 1
        self._times_s = np.concatenate([[begin_s], rows[:, history.START], rows[-1:, history.END]])
        self._running = np.append(1, np.maximum(rows[:, history.RUNNING], 1))
        self.chosen = np.append(0, rows[:, history.CANDIDATE]).astype(int)
        self.modes = np.append(history.Mode.HELD, rows[:, history.MODE])

    @property
    def idle_share(self) -> float:
        """Of the time. It is never none or all."""
        return float(np.clip(np.average(self.modes == history.Mode.IDLE, weights=np.diff(self._times_s)), 0.01, 0.99))

    def schedule(self, candidates: NDArray[np.int_]) -> Schedule:
        """`candidates` has one for each stretch of the history."""
        times = self.times[:, candidates]
        return Schedule(
            self._times_s, times[TOKEN] / self.times[TOKEN, 0], times[PASS] + self._running * times[SEQUENCE]
        )

    def under(self, candidates: NDArray[np.int_]) -> Replayed:
        return replay(self.requests, self.schedule(candidates))

    @cached_property
    def found(self) -> Replayed:
        return self.under(np.zeros_like(self.chosen))

    @cached_property
    def actual(self) -> Replayed:
        return self.under(self.chosen)

    def delays_s(self) -> tuple[Array, Array]:
        """Each request's whole delay, and the part of that which it lost directly."""
        found_pass_s = self.times[PASS, 0] + self._running * self.times[SEQUENCE, 0]
        direct_s = time_lost(self.requests, self.schedule(self.chosen), found_pass_s, self.actual)
        return (self.actual.ended_s - self.found.ended_s) @ self.requests.weights, direct_s

    def lone_share(self) -> float:
        """Of the requests, those that find the server idle."""
        weights, arrivals_s = self.requests.weights, self.requests.arrivals_s
        lengths = np.searchsorted(np.cumsum(weights), np.arange(len(arrivals_s)) * 0.618 % 1)  # spread evenly
        ended_s = np.maximum.accumulate(self.found.ended_s[np.arange(len(arrivals_s)), lengths])
        return (1 + int((arrivals_s[1:] > ended_s[:-1]).sum())) / len(arrivals_s)
