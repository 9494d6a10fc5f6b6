"""How long the remaining trials will take."""

import math
from time import monotonic


class Eta:
    """From the mean time of those so far."""

    def __init__(self) -> None:
        self.count = 0
        self._total_s, self._last_s = 0.0, monotonic()

    def add(self, took_s: float | None = None) -> None:
        """One has ended. By default it took the time since the last, which allows for workers that run at once."""
        now_s = monotonic()
        self._total_s += now_s - self._last_s if took_s is None else took_s
        self.count, self._last_s = self.count + 1, now_s

    def left_s(self, trials: int, workers: int = 1) -> float:
        return math.ceil(trials / max(workers, 1)) * self._total_s / self.count
