"""A GPU's recent samples, since its setting last changed."""

from bisect import bisect_left

import numpy as np

from wattsmith.core.observation import Activity, History, Sample
from wattsmith.progress.period import Series

LONGEST_S = 150.0
UTILISATION_LAG_S = 0.2  # it is a mean over at least this long
SLOWEST_REFRESH_S = 0.11
BUFFER_SILENT_S = 2.5


class Trace:
    def __init__(self) -> None:
        self.since_s = self.now_s = 0.0
        self._power: list[Sample] = []
        self._utilisation: list[Sample] = []
        self._traffic: list[Sample] = []
        self._buffered_s = -np.inf

    @property
    def seconds(self) -> float:
        return self.now_s - self.since_s

    def restart(self, now_s: float) -> None:
        self.since_s = self.now_s = now_s
        self._power, self._utilisation, self._traffic = [], [], []

    def add(self, now_s: float, history: History, polled: Activity) -> None:
        self.now_s = now_s
        power = self._power
        for at_s, watts in history.power_w:
            # A value that repeats has not been refreshed, and a zero is a missed sample.
            fresh = not power or (
                at_s > power[-1][0] and (watts != power[-1][1] or at_s > power[-1][0] + SLOWEST_REFRESH_S)
            )
            if fresh and watts and self.since_s <= at_s <= now_s + 1:
                power.append((at_s, watts))
        if any(abs(at_s - now_s) < BUFFER_SILENT_S for at_s, _ in history.utilisation[-1:]):
            self._buffered_s = now_s
        for kept, new, value in (
            (self._utilisation, history.utilisation, polled.utilisation),
            (self._traffic, history.mem_utilisation, polled.mem_utilisation),
        ):
            if now_s - self._buffered_s > BUFFER_SILENT_S:
                new = [] if value is None else [(now_s, value)]
            after_s = kept[-1][0] if kept else self.since_s + UTILISATION_LAG_S
            kept += [sample for sample in new if after_s < sample[0] <= now_s + 1]
        if self.seconds > 1.2 * LONGEST_S:
            self.since_s = now_s - LONGEST_S
            for kept in (self._power, self._utilisation, self._traffic):
                del kept[: bisect_left(kept, (self.since_s,))]

    def channels(self, from_s: float) -> list[Series]:
        """Power, utilisation and memory utilisation."""
        return [
            _series(kept[bisect_left(kept, (from_s,)) :]) for kept in (self._power, self._utilisation, self._traffic)
        ]


def _series(samples: list[Sample]) -> Series:
    table = np.array(samples, dtype=float).reshape(-1, 2)
    return Series(table[:, 0], table[:, 1])
