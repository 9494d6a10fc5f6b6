"""One method's distribution over a workload's curves: a mixture of Gaussians that share a covariance."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wattsmith.core.arrays import Z_90, Array
from wattsmith.models.curves.grid import CurveGrid

NOISE = 0.003  # of any one measurement
FREEDOM = 8  # of the Student's t likelihood, since a measured row may be an outlier


class MeasuredRows(NamedTuple):
    """Further rows of a workload: `readings @ curves` was measured as `values`."""

    readings: Array
    values: Array


@dataclass(frozen=True)
class Mixture:
    curves: Array  # each is log time at every setting, then log power
    weights: Array
    covariance: Array
    adds: float = 1.0  # the share of the covariance that the spread of the curves does not hold already
    time_scatter: Array | None = None  # about each curve, where like workloads tell it better than the covariance

    def given(self, evidence: MeasuredRows) -> "Mixture":
        """The posterior: a Kalman update of each component, which is weighed again by its likelihood."""
        readings, values = evidence
        shared = readings @ self.covariance
        inverse = np.linalg.inv(shared @ readings.T + NOISE**2 * np.eye(len(values)))
        errors = values - self.curves @ readings.T
        misfit = ((errors @ inverse) * errors).sum(axis=1)
        likelihood = -(FREEDOM + len(values)) / 2 * np.log1p(misfit / FREEDOM)
        weights = self.weights * np.exp(likelihood - likelihood.max())
        gain = inverse @ shared
        return Mixture(self.curves + errors @ gain, weights / weights.sum(), self.covariance - shared.T @ gain)

    def summary(self) -> Array:
        """Three rows over time then energy: the median, and how far the 90% interval reaches below and above it."""
        low, middle, high = _quantiles(with_energy(self.curves), self.weights, (0.05, 0.5, 0.95))
        count = len(middle) // 2
        time, power = np.diag(self.covariance).reshape(2, -1)
        variance = np.append(time, time + power + 2 * np.diag(self.covariance, count))
        blur = Z_90 * np.sqrt(self.adds * np.maximum(variance, 0) + NOISE**2)
        return np.array([middle, np.hypot(middle - low, blur), np.hypot(high - middle, blur)])

    def slower_than(self, log_time: float) -> Array:
        """The chance of that at each setting."""
        count = len(self.covariance) // 2
        sds = np.sqrt(np.abs(np.diag(self.covariance)[:count])) if self.time_scatter is None else self.time_scatter
        over = (self.curves[:, :count] - log_time) / np.hypot(sds, 0.002)
        return np.asarray(self.weights @ (1 + np.tanh(0.85 * over)) / 2)  # within 0.01 of the normal distribution

    def spread(self) -> Array:
        """The covariance of time and energy."""
        apart = self.curves - self.weights @ self.curves
        both = apart.T @ (apart * self.weights[:, None]) + self.adds * self.covariance
        return with_energy(with_energy(both).T) + NOISE**2 * np.eye(len(both))


def with_energy(curves: Array) -> Array:
    """From log time and log power, to log time and log energy."""
    time, power = np.split(curves, 2, axis=-1)
    return np.concatenate([time, time + power], axis=-1)


def shrunk(grid: CurveGrid, departures: Array, smooth: float, rough: float) -> Array:
    """A shrinkage estimate of their covariance, towards that of a smooth curve and of white noise."""
    seen = departures.T @ departures / len(departures)
    sizes = np.sqrt(np.diag(seen))
    plain = np.kron(np.eye(2), smooth * grid.correlation + rough * np.eye(len(grid)))
    return np.asarray((1 - smooth - rough) * seen + plain * np.outer(sizes, sizes))


def _quantiles(values: Array, weights: Array, shares: tuple[float, ...]) -> list[Array]:
    if len(values) == 1:
        return [values[0]] * len(shares)
    order = np.argsort(values, axis=0)
    ranked, below = np.take_along_axis(values, order, 0), np.cumsum(weights[order], axis=0) - weights[order] / 2
    each, found = np.arange(values.shape[1]), []
    for share in shares:
        upper = np.clip((below < share).sum(axis=0), 1, len(values) - 1)
        low, high = below[upper - 1, each], below[upper, each]
        along = np.clip((share - low) / np.maximum(high - low, 1e-300), 0, 1)
        found.append((1 - along) * ranked[upper - 1, each] + along * ranked[upper, each])
    return found
