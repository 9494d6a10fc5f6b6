"""An uncertain curve, seen through a job that drifts."""

import math

import numpy as np

from wattsmith.governor.grid import Array
from wattsmith.governor.priors import Prior

EXTRAS = 3
HINT, TIME, ENERGY = -3, -2, -1  # where the hint's level and the two totals lie in the state
LOW_GAIN = 0.7  # of the hint
HINT_WALK = 0.002  # how far its level strays, each root of a second
NEGLIGIBLE = 2e-5  # a shape with less weight is left out of decisions


class Belief:
    """A mixture of Kalman filters, one for each shape of the prior, which share one covariance.

    The state is the curve, the job's drifts, and two running totals that are linear in the curve. Because the totals
    are part of it, whatever is learnt about the curve also corrects what the past is thought to have cost.
    """

    def __init__(self, prior: Prior, level: float) -> None:
        self._prior = prior
        count, self.knots = prior.shapes.shape
        self._drifts = slice(self.knots, self.knots + len(prior.drifts))
        self.means = np.hstack([prior.shapes, np.zeros((count, len(prior.drifts) + EXTRAS))])
        self.means[:, self.knots] = level
        self.covariance = np.diag([0.0] * self.knots + [drift.at_start**2 for drift in prior.drifts] + [1.0, 0.0, 0.0])
        self.covariance[: self.knots, : self.knots] = prior.spread
        self.weights = np.full(count, 1 / count)
        self._log_weights = np.zeros(count)

    def reading(self, row: Array) -> Array:
        """The weights on the state that give what a sensor would show at `row`: the curve plus the drifts."""
        reading = np.zeros(len(self.covariance))
        reading[: self.knots], reading[self._drifts] = row, 1
        return reading

    def age(self, seconds: float) -> None:
        for at, drift in enumerate(self._prior.drifts, self.knots):
            if drift.fades_s < math.inf:
                kept = math.exp(-seconds / drift.fades_s)
                self.means[:, at] *= kept
                self.covariance[at] *= kept
                self.covariance[:, at] *= kept
            self.covariance[at, at] += drift.per_root_s**2 * min(seconds, drift.fades_s / 2)
        self.covariance[HINT, HINT] += HINT_WALK**2 * seconds
        self.covariance[: self.knots, : self.knots] += self._prior.spread * (seconds / self._prior.ages_s)

    def allow_jump(self, size: float) -> None:
        """The job's level may have shifted by about this much."""
        self.covariance[self.knots, self.knots] += size**2

    def allow_bend(self, row: Array, size: float) -> None:
        """The curve may have moved by about this much at `row`."""
        spread = self._prior.spread
        self.covariance[: self.knots, : self.knots] += spread * min(size**2 / (float(row @ spread @ row) + 1e-12), 1)

    def moments(self, weights: Array) -> tuple[float, float]:
        """The mean and variance of a weighted sum of the state."""
        values = self.means @ weights
        mean = float(self.weights @ values)
        return mean, float(self.weights @ (values - mean) ** 2 + weights @ self.covariance @ weights)

    def total(self, which: int) -> tuple[float, float]:
        weights = np.zeros(len(self.covariance))
        weights[which] = 1
        return self.moments(weights)

    def curve(self) -> Array:
        curve: Array = self.weights @ self.means[:, : self.knots]
        return curve

    def likely(self) -> tuple[Array, Array]:
        """The weights and means of the shapes that still matter."""
        kept = self.weights > NEGLIGIBLE
        return self.weights[kept] / self.weights[kept].sum(), self.means[kept]

    def doubt_removed(self, stake: Array, rows: Array, noise: float) -> Array:
        """By how much one reading at each row would lower the standard deviation of `stake @ state`."""
        weights, means = self.likely()
        centred = means - weights @ means
        covariance = self.covariance + (centred.T * weights) @ centred
        readings = np.zeros((len(rows), len(stake)))
        readings[:, : self.knots], readings[:, self._drifts] = rows, 1
        shared = covariance @ stake
        variance = max(float(stake @ shared), 0.0)
        explained = (readings @ shared) ** 2 / (((readings @ covariance) * readings).sum(axis=1) + noise)
        removed: Array = math.sqrt(variance) - np.sqrt(np.maximum(variance - explained, 0))
        return removed

    def update(self, reading: Array, value: float, noise: float) -> None:
        errors, variance = self._correct(reading, value, noise)
        self._reweigh(-(errors**2) / (2 * (variance + noise)))

    def hint(self, row: Array, value: float, noise: float) -> None:
        """Take a sign of the job's speed that each shape scales by a gain of its own. `value` starts near zero."""
        gains = self._prior.hint_gains
        if gains is None:
            return
        reading = np.zeros(len(self.covariance))
        reading[: self.knots], reading[HINT] = -row, 1
        # The shapes share a covariance, so it shrinks no faster than it would for a low gain.
        errors, variance = self._correct(reading, value / gains, noise / LOW_GAIN**2)
        self._reweigh(-((gains * errors) ** 2) / (2 * (LOW_GAIN**2 * variance + noise)))

    def _correct(self, reading: Array, value: float | Array, noise: float) -> tuple[Array, float]:
        shared = self.covariance @ reading
        variance = float(reading @ shared)
        errors = value - self.means @ reading
        self.means += np.outer(errors, shared / (variance + noise))
        self.covariance -= np.outer(shared, shared) / (variance + noise)
        return errors, variance

    def _reweigh(self, log_likelihoods: Array) -> None:
        self._log_weights += log_likelihoods
        self._log_weights -= self._log_weights.max()
        self.weights = np.exp(self._log_weights)
        self.weights /= self.weights.sum()

    def accrue(self, which: int, row: Array, constant: float) -> None:
        """Add `row @ curve + constant` to a total."""
        self.means[:, which] += self.means[:, : self.knots] @ row + constant
        self.covariance[which] += row @ self.covariance[: self.knots]
        self.covariance[:, which] += self.covariance[:, : self.knots] @ row
