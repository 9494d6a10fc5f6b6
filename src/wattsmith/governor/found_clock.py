"""The core clock that a GPU works at as found. At its power limit, that clock hunts about a mean."""

import math

HUNTING = 0.015  # a relative standard deviation above this is hunting, and not drift
STEADY_READINGS, HUNTING_READINGS = 12, 100  # that the mean rests on
BAND = 2.5  # standard deviations


class FoundClock:
    """An exponentially weighted mean and variance, which begin as plain ones."""

    def __init__(self) -> None:
        self.mhz = 0.0
        self._variance = 0.0
        self._readings = 0

    @property
    def _hunts(self) -> bool:
        return math.sqrt(self._variance) > HUNTING * self.mhz

    def add(self, mhz: int) -> None:
        self._readings = min(self._readings + 1, HUNTING_READINGS if self._hunts else STEADY_READINGS)
        weight, error = 1 / self._readings, mhz - self.mhz
        self.mhz += weight * error
        self._variance = (1 - weight) * (self._variance + weight * error**2)

    def smoothed(self, mhz: int, ceiling_mhz: int | None) -> float:
        """A reading, or what it stands for if hunting explains it."""
        if self._hunts and mhz >= self.mhz - BAND * math.sqrt(self._variance):
            return min(self.mhz, ceiling_mhz or math.inf)
        return mhz
