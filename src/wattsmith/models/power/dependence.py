"""Partial dependence: a model's mean prediction with one or two counters set, and the others as they were."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wattsmith.core.arrays import Array
from wattsmith.models.power.learners import PowerPredictor
from wattsmith.models.power.table import PowerTable

MAX_ROWS = 100  # averaged over


@dataclass(frozen=True)
class Dependence:
    columns: Sequence[int]
    grids: Sequence[Array]
    power_w: Array  # an axis for each column
    shares: Sequence[Array]  # of the workloads, nearest to each point of a grid

    def interaction(self) -> tuple[float, float]:
        """Of a surface: the root mean square of what two separate curves miss, and its share of the whole (H)."""
        down, across = self.shares
        centred = self.power_w - down @ self.power_w @ across
        rest = centred - (centred @ across)[:, None] - down @ centred
        missed, whole = (float(np.sqrt(down @ part**2 @ across)) for part in (rest, centred))
        return missed, missed / whole if whole > 1e-9 * self.power_w.max() else 0.0


def dependence(predict: PowerPredictor, table: PowerTable, columns: Sequence[int], points: int) -> Dependence:
    grids = [_grid(table.x[:, column], points) for column in columns]
    places = np.stack(np.meshgrid(*grids, indexing="ij"), axis=-1)
    rows = np.random.default_rng(0).permutation(table.x)[:MAX_ROWS]
    x = np.repeat(rows[:, None, :], places[..., 0].size, axis=1)
    x[:, :, columns] = places.reshape(-1, len(columns))
    power_w = predict(x.reshape(-1, rows.shape[1])).reshape(len(rows), *places.shape[:-1]).mean(axis=0)
    shares = [
        np.bincount(abs(table.x[:, [column]] - grid).argmin(axis=1)) / len(table.x)
        for column, grid in zip(columns, grids, strict=True)
    ]
    return Dependence(columns, grids, power_w, shares)


def _grid(values: Array, points: int) -> Array:
    """Only values that workloads have, since a forest knows nothing of the others."""
    return np.unique(np.quantile(np.unique(values), np.linspace(0, 1, points), method="nearest"))
