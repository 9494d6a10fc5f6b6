"""A trained model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wattsmith.core.arrays import Z_90, Array
from wattsmith.core.prediction import Prediction
from wattsmith.core.setting import Setting
from wattsmith.core.sweep import SweepPoint
from wattsmith.models.curves.blend import Blend
from wattsmith.models.curves.grid import CurveGrid
from wattsmith.models.curves.inputs import describe
from wattsmith.models.curves.methods import Methods
from wattsmith.models.curves.mixture import MeasuredRows, Mixture

Measured = Sequence[tuple[Setting, float, float]]
"""Further rows: each setting, with the logarithms of its time and power over the default row's."""

SURPRISE = 3.0  # times the half-width of the interval
MIN_SURPRISE = 0.05


@dataclass(frozen=True)
class CurveModel:
    methods: Methods
    from_default: Blend
    with_more: Blend
    errors_pct: Sequence[float]  # held out, from the default row: of time and energy, then the mean curve's
    gpu: str | None = None
    simulated: bool = False

    @property
    def grid(self) -> CurveGrid:
        return self.methods.grid

    def predict(self, row: SweepPoint, more: Measured = ()) -> Prediction:
        """From a workload's row at the default setting. What it lacks widens the prediction."""
        inputs = self.methods.inputs
        known = inputs.row(describe(row, self.grid.default))
        mixtures = self.methods.mixtures(inputs.imputed(known))
        blends = (self.from_default, self.with_more)
        return blended_prediction(self.grid, mixtures, blends, more, inputs.unlike(known), inputs.lacking(known))


def blended_prediction(
    grid: CurveGrid,
    mixtures: Sequence[Mixture],
    blends: tuple[Blend, Blend],
    more: Measured,
    unlike: Sequence[str],
    lacking: Sequence[str] = (),
) -> Prediction:
    """Blend several methods' distributions into one prediction. The second blend is for when there are further rows."""
    blend, summary = blends[0], blends[0].of(summaries(mixtures))
    if more:
        found = evidence(grid, more)
        unlike = [*unlike, *_surprise(summary, found)]
        mixtures = [mixture.given(found) for mixture in mixtures]
        blend, summary = blends[1], blends[1].of(summaries(mixtures))
    middle, below, above = summary
    spread = sum(weight * mixture.spread() for weight, mixture in zip(blend.weights[0], mixtures, strict=True))
    scale = (below + above) / (2 * Z_90) / np.sqrt(np.diag(spread))
    time, energy = np.split(middle, 2)
    covariance, interval = spread * np.outer(scale, scale), np.array([middle - below, middle + above])

    def slower_than(log_time: float) -> Array:
        return np.asarray(blend.weights[0] @ np.array([mixture.slower_than(log_time) for mixture in mixtures]))

    return Prediction(grid.default, grid.settings, time, energy, covariance, unlike, interval, lacking, slower_than)


def summaries(mixtures: Sequence[Mixture]) -> Array:
    return np.array([mixture.summary() for mixture in mixtures])


def evidence(grid: CurveGrid, more: Measured) -> MeasuredRows:
    readings = np.array([grid.reading(setting) for setting, _, _ in more])
    return MeasuredRows(np.kron(np.eye(2), readings), np.array([ratios for _, *ratios in more]).T.ravel())


def _surprise(summary: Array, found: MeasuredRows) -> list[str]:
    middle, below, above = summary @ found.readings.T
    time, power = np.split(found.values, 2)
    off = np.append(time, time + power) - middle
    reach = np.maximum(SURPRISE * np.abs(np.where(off > 0, above, below)), MIN_SURPRISE)
    return ["its measured rows are far from what its default row suggests"] if (np.abs(off) > reach).any() else []
