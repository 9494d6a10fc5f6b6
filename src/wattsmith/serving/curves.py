"""An iterated extended Kalman filter for quantities that depend on the setting, and that are seen only in sums.

Each part's logarithm is a level, which drifts, plus a piecewise linear curve over the log ratio.
Arrays of "amounts" and "values" have a row for each part and a column for each candidate.
"""

import math
from collections.abc import Sequence

import numpy as np

from wattsmith.governor.account import Uncertain
from wattsmith.governor.knots import Array
from wattsmith.serving.params import ModelParams, SlopePrior

MIN_NOISE_SCALE, MAX_NOISE_SCALE = 0.1, 400.0
SHIFT_READINGS = 4  # outliers in a row on one side, which show that a level has jumped


class CurveFilter:
    def __init__(
        self,
        priors: Sequence[SlopePrior],
        walks: Sequence[float],
        log_ratios: Array,
        params: ModelParams,
        rising: bool = False,
    ) -> None:
        """No part of a `rising` filter is ever less at a lower setting."""
        knots = np.array(params.knots)
        middles = (knots[1:] + knots[:-1]) / 2
        alike = np.exp(-abs(middles[:, None] - middles) / params.correlation)
        self._ramps = np.clip(log_ratios[:, None] - knots[:-1], 0, np.diff(knots))
        self._design = np.column_stack([np.ones(len(log_ratios)), self._ramps])
        self._prior = np.array([[0, *np.interp(middles, (0, 1), (one.top, one.bottom))] for one in priors])
        size = len(knots)
        self._prior_cov = np.zeros((self._prior.size, self._prior.size))
        for part, prior in enumerate(priors):
            slopes = slice(part * size + 1, (part + 1) * size)
            self._prior_cov[slopes, slopes] = prior.std**2 * alike
        self._levels = np.arange(len(priors)) * size
        self._state, self._cov = self._prior.copy(), self._prior_cov.copy()
        self._cov[self._levels, self._levels] = params.level_std**2
        self._first_cov = self._cov.copy()
        self._min_slope = 0.0 if rising else -np.inf
        self._walks, self._params = np.array(walks), params
        self._noise_scales: dict[str, float] = {}
        self._outliers: dict[str, int] = {}
        self.guessed = [False] * len(priors)
        self.values = self._values(self._state)

    def _values(self, state: Array) -> Array:
        values: Array = np.exp(state @ self._design.T)
        return values

    @property
    def ratios(self) -> Array:
        """The values over those as found."""
        ratios: Array = self.values / self.values[:, :1]
        return ratios

    def guess(self, part: int, value: float) -> None:
        """Start a part's level, unless it has been started."""
        if not self.guessed[part]:
            self.guessed[part], self._state[part, 0] = True, math.log(value)
            self.values = self._values(self._state)

    def bound(self, part: int, amounts: Array, total: float) -> None:
        """No part can be more than the whole. If one is far more, its first guess was wrong and misled the rest."""
        excess = amounts @ self.values[part] / total
        if excess > self._params.max_over_bound:
            self._state[part, 0] -= math.log(excess)
            self._state[:, 1:], self._cov = self._prior[:, 1:], self._first_cov.copy()
            self._noise_scales.clear()
            self.values = self._values(self._state)

    def drift(self, seconds: float) -> None:
        kept = np.full(self._state.shape, math.exp(-seconds / self._params.forget_s))
        kept[:, 0] = 1
        self._state = self._prior + kept * (self._state - self._prior)
        self._cov = np.outer(kept, kept) * self._cov + (1 - kept[0, 1] ** 2) * self._prior_cov
        self._cov[self._levels, self._levels] += self._walks**2 * seconds

    def update(self, kind: str, total: float, amounts: Array, variance: float) -> None:
        """`total` is the sum of amounts times values, and `variance` that of its logarithm.

        How far that variance is off is learnt for each `kind` of reading.
        """
        scale, state = self._noise_scales.get(kind, 1.0), self._state
        for _ in range(2):
            terms = amounts * self._values(state)
            gradient = (terms @ self._design).ravel() / terms.sum()
            residual = math.log(total / terms.sum()) + gradient @ (state - self._state).ravel()
            cross = self._cov @ gradient
            spread = gradient @ cross + scale * variance
            z = residual / math.sqrt(spread)
            spread *= max(abs(z) / self._params.outlier_z, 1) ** 2
            state = self._state + (cross * residual / spread).reshape(state.shape)
        state[:, 1:] = np.maximum(state[:, 1:], self._min_slope)
        self._state, self.values = state, self._values(state)
        self._cov -= np.outer(cross, cross) / spread
        scale *= 1 + (min(z**2, 2 * self._params.outlier_z**2) - 1) / self._params.noise_memory
        self._noise_scales[kind] = min(max(scale, MIN_NOISE_SCALE), MAX_NOISE_SCALE)
        self._notice_shift(kind, z, residual)

    def _notice_shift(self, kind: str, z: float, residual: float) -> None:
        side = int(math.copysign(1, z)) if abs(z) > self._params.outlier_z else 0
        run = self._outliers.get(kind, 0)
        run = self._outliers[kind] = run + side if run * side > 0 else side
        if abs(run) >= SHIFT_READINGS:
            self._outliers[kind] = 0
            self._cov[self._levels, self._levels] += residual**2

    def excess(self, totals: Array) -> Uncertain:
        """How much less `totals`, each an amount times its value, would have been as found."""
        as_found = totals / self.ratios
        gradient = np.column_stack([np.zeros(len(totals)), as_found @ self._ramps]).ravel()
        return Uncertain(float((totals - as_found).sum()), float(gradient @ self._cov @ gradient))


class Excess:
    """A running `excess`. Recent totals are judged by the latest curves, and older ones by those of their time."""

    def __init__(self, curves: CurveFilter, open_s: float) -> None:
        self._curves, self._open_s = curves, open_s
        self._totals = np.zeros_like(curves.values)
        self._settled = self._settled_std = 0.0

    def add(self, totals: Array, seconds: float) -> None:
        share = -math.expm1(-seconds / self._open_s)
        old = self._curves.excess(share * self._totals)
        self._settled += old.mean
        self._settled_std += math.sqrt(old.variance)  # a curve's errors last, so they add up and do not average out
        self._totals += totals - share * self._totals

    @property
    def estimate(self) -> Uncertain:
        recent = self._curves.excess(self._totals)
        return Uncertain(self._settled + recent.mean, (self._settled_std + math.sqrt(recent.variance)) ** 2)
