"""The reference: the support-vector pair of Fan, Cosenza and Juurlink (Computation 8(2):37, 2020).

Speedup is linear in the classes' shares and the clocks, and energy has a radial kernel.
"""

from dataclasses import dataclass

import numpy as np

from wattsmith.core.arrays import Array
from wattsmith.models.curves.grid import CurveGrid
from wattsmith.models.curves.mixture import Mixture
from wattsmith.models.source.balance import departures
from wattsmith.models.source.examples import KernelExamples
from wattsmith.models.source.terms import Features, fractions

C, EPSILON, GAMMA = 1000, 0.1, 0.1
SAMPLED = 40  # settings of each kernel, as in the paper
MAX_ROWS = 4400  # a little over the paper's. Fitting takes their square


@dataclass(frozen=True)
class Svr:
    speedup: Array  # weights, and then the intercept
    vectors: Array
    energy: Array  # a weight for each vector, and then the intercept
    bounds: Array  # the least and most speedup, and energy, that were seen: a line can go below zero
    scatter: Array

    def curves(self, grid: CurveGrid, features: Features, names: list[str]) -> Array:
        """Over its own prediction at the default, which changes no front and lowers its errors."""
        rows = _rows(fractions(features, names), _clocks(grid))
        likeness = np.exp(-GAMMA * ((rows[:, None] - self.vectors) ** 2).sum(axis=2))
        predicted = [
            np.c_[x, np.ones(len(x))] @ weights for x, weights in ((rows, self.speedup), (likeness, self.energy))
        ]
        speedup, energy = np.log(np.clip(predicted, self.bounds[:, :1], self.bounds[:, 1:]))
        time = speedup[0] - speedup[1:]
        return np.append(time, energy[1:] - energy[0] - time)

    def mixture(self, grid: CurveGrid, features: Features, names: list[str], power_w: float | None) -> Mixture:
        return Mixture(self.curves(grid, features, names)[None], np.ones(1), departures(grid, self.scatter))


def fit(kernels: KernelExamples) -> Svr:
    from sklearn.svm import SVR

    grid, curves = kernels.swept.grid, kernels.swept.curves()
    time, power = (np.c_[np.zeros(len(kernels)), half] for half in np.hsplit(curves, 2))
    count = min(len(grid) + 1, SAMPLED, MAX_ROWS // len(kernels))
    some = np.linspace(0, len(grid), count).round().astype(int)
    rows = np.vstack([_rows(fractions(features, kernels.names), _clocks(grid)[some]) for features in kernels.features])
    speedup, energy = np.exp(-time[:, some]).ravel(), np.exp(time + power)[:, some].ravel()
    radial = SVR(kernel="rbf", C=C, epsilon=EPSILON, gamma=GAMMA).fit(rows, energy)
    return Svr(
        _linear(rows, speedup),
        radial.support_vectors_,
        np.append(radial.dual_coef_, radial.intercept_),
        np.array([[min(values.min(), 1), max(values.max(), 1)] for values in (speedup, energy)]),
        curves.std(axis=0) + 0.002,
    )


def _linear(rows: Array, target: Array) -> Array:
    """By reweighted least squares, which reach the optimum that takes libsvm minutes at this C."""
    design = np.c_[rows, np.ones(len(rows))]
    ridge = np.diag(np.append(np.ones(rows.shape[1]), 0)) / C
    above = below = np.ones(len(rows))
    for floor in np.geomspace(0.1, 1e-6, 400):
        # Outside the tube, the loss is the mean of the distances from its two edges, less a constant.
        pulled = (above * (target + EPSILON) + below * (target - EPSILON)) / 2
        weights: Array = np.linalg.solve(design.T @ (design * (above + below)[:, None]) / 2 + ridge, design.T @ pulled)
        above, below = (1 / np.maximum(np.abs(design @ weights - target - edge), floor) for edge in (EPSILON, -EPSILON))
    return weights


def _clocks(grid: CurveGrid) -> Array:
    """Each knob from 0 to 1, at the default and then at each setting."""
    turned = np.exp(-np.vstack([np.zeros(3), grid.depths]))
    return np.asarray((turned - turned.min(axis=0)) / np.maximum(np.ptp(turned, axis=0), 1e-9))


def _rows(shares: Array, clocks: Array) -> Array:
    return np.hstack([np.tile(shares, (len(clocks), 1)), clocks])
