"""A predicted Pareto set against the true one, by the measures of Fan, Cosenza and Juurlink (2020).

A predicted setting counts at what was measured there.
"""

from dataclasses import dataclass

import numpy as np

from wattsmith.core.arrays import Array
from wattsmith.core.front import pareto

WORST_ENERGY = 2.0  # with a speedup of 0, the corner from which areas are taken
DEFAULT = 0  # its place among the settings


@dataclass(frozen=True)
class Fronts:
    """Over the default and then the grid's settings. A front is their places, fastest first."""

    speedup: Array
    energy: Array
    true: list[int]
    predicted: list[int]

    @classmethod
    def of(cls, truth: Array, predicted: Array) -> "Fronts":
        """From curves of log time then log energy. Only settings that were measured can be on either."""
        (time, energy), (predicted_time, predicted_energy) = (
            np.c_[[0, 0], both.reshape(2, -1)] for both in (truth, predicted)
        )
        known = np.flatnonzero(~np.isnan(time))
        true, predicted = (
            known[pareto(x[known].tolist(), y[known].tolist())].tolist()
            for x, y in ((time, energy), (predicted_time, predicted_energy))
        )
        return cls(np.exp(-time), np.exp(energy), true, predicted)

    @property
    def coverage_difference(self) -> float:
        return self._area(self.true) - self._area(self.predicted)

    def gaps(self, end: int) -> tuple[float, float]:
        """How far apart the two fronts' ends lie, in speedup and in energy: 0 is the fastest, -1 the most frugal."""
        true, predicted = self.true[end], self.predicted[end]
        return abs(self.speedup[true] - self.speedup[predicted]), abs(self.energy[true] - self.energy[predicted])

    @property
    def excess(self) -> Array:
        """Each setting's energy above the least, as a share of that."""
        return np.asarray(self.energy / self.energy[self.true[-1]] - 1)

    @property
    def beats_default(self) -> list[bool]:
        """For each predicted setting but the default, whether it is really faster or really uses less."""
        return [bool(self.speedup[at] > 1 or self.energy[at] < 1) for at in self.predicted if at != DEFAULT]

    def _area(self, places: list[int]) -> float:
        speedup, energy = self.speedup[places], np.minimum(self.energy[places], WORST_ENERGY)
        front = pareto((-speedup).tolist(), energy.tolist())
        return float(speedup[front] @ -np.diff(energy[front], prepend=WORST_ENERGY))
