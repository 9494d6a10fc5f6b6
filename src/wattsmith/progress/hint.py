"""Memory utilisation as a hint of a job's speed."""

import math
from collections.abc import Sequence
from statistics import fmean

USABLE = (0.08, 0.9)  # it comes in whole percent, and saturates
FIRST_SCATTER, LEAST_SCATTER = 0.15, 0.04  # of one sample


class Hint:
    def __init__(self) -> None:
        self._first: float | None = None
        self._squares, self._freedom = 3 * FIRST_SCATTER**2, 3.0

    def read(self, samples: Sequence[float]) -> tuple[float, float] | None:
        """The logarithm of one lap's utilisation against the first lap's, and its variance."""
        if not samples or not USABLE[0] <= (mean := fmean(samples)) <= USABLE[1]:
            return None
        self._first = self._first or mean
        self._squares = 0.99 * self._squares + sum((sample / mean - 1) ** 2 for sample in samples)
        self._freedom = 0.99 * self._freedom + len(samples) - 1
        scatter = max(self._squares / self._freedom, LEAST_SCATTER**2)
        return math.log(mean / self._first), scatter / len(samples)
