"""An uncertain curve, seen through signs that drift."""

import math

import numpy as np

from wattsmith.governor.grid import Array
from wattsmith.governor.priors import Drift, Prior

TIME, ENERGY = -2, -1  # where the two totals lie in the state
NEGLIGIBLE = 2e-5  # a shape with less weight is left out of decisions


class Belief:
    """A mixture of Kalman filters, one for each shape of the prior, which share one covariance.

    The state is the curve, the drifts of each sign, and two running totals that are linear in the curve. Because the
    totals are part of it, whatever is learnt about the curve also corrects what the past is thought to have cost.
    """

    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        count, self.knots = prior.shapes.shape
        drifts: list[Drift] = []
        self._own: dict[str, slice] = {}  # where each sign's drifts lie
        for sign, sensor in prior.sensors.items():
            at = self.knots + len(drifts)
            self._own[sign] = slice(at, at + len(sensor.drifts))
            drifts += sensor.drifts
        state = [Drift(0.0)] * self.knots + drifts + [Drift(0.0)] * 2
        self.means = np.hstack([prior.shapes, np.zeros((count, len(state) - self.knots))])
        self.covariance = np.diag([part.at_start**2 for part in state])
        self.covariance[: self.knots, : self.knots] = prior.spread if prior.at_start is None else prior.at_start
        self._fades_s = np.array([part.fades_s for part in state])
        self._walks = np.array([part.per_root_s**2 for part in state])
        self._log_weights = np.zeros(count)
        self._reweigh(np.zeros(count) if prior.odds is None else np.log(prior.odds))

    def _readings(self, sign: str, rows: Array) -> Array:
        """The weights on the state that give the curve at each row, plus a sign's drifts."""
        readings = np.zeros((*rows.shape[:-1], len(self.covariance)))
        readings[..., : self.knots], readings[..., self._own[sign]] = rows, 1
        return readings

    def forecast(self, sign: str, row: Array) -> tuple[Array, float]:
        """What each shape expects a sign to show at `row`, and the variance about that."""
        sensor, reading = self._prior.sensors[sign], self._readings(sign, row)
        return sensor.shown(self.means @ reading, row), sensor.low_gain**2 * float(reading @ self.covariance @ reading)

    def age(self, seconds: float) -> None:
        kept = np.exp(-seconds / self._fades_s)
        self.means *= kept
        self.covariance *= np.outer(kept, kept)
        self.covariance += np.diag(self._walks * np.minimum(seconds, self._fades_s / 2))
        self.covariance[: self.knots, : self.knots] += self._prior.spread * (seconds / self._prior.ages_s)

    def allow_jump(self, sign: str, size: float) -> None:
        """A sign's level may have shifted by about this much."""
        level = self._own[sign].start
        self.covariance[level, level] += size**2

    def allow_bend(self, row: Array, size: float) -> None:
        """The curve may have moved by about this much at `row`."""
        spread = self._prior.spread
        self.covariance[: self.knots, : self.knots] += spread * min(size**2 / (float(row @ spread @ row) + 1e-12), 1)

    def _moments(self, values: Array, within: Array | float) -> tuple[Array, Array]:
        mean = self.weights @ values
        return mean, self.weights @ (values - mean) ** 2 + within

    def total(self, which: int) -> tuple[float, float]:
        """Its mean and variance."""
        mean, variance = self._moments(self.means[:, which], self.covariance[which, which])
        return float(mean), float(variance)

    def along(self, rows: Array) -> tuple[Array, Array]:
        """The mean and standard deviation of the curve at each row."""
        within = ((rows @ self.covariance[: self.knots, : self.knots]) * rows).sum(axis=1)
        mean, variance = self._moments(self.means[:, : self.knots] @ rows.T, within)
        return mean, np.sqrt(np.maximum(variance, 0))

    def curve(self) -> Array:
        curve: Array = self.weights @ self.means[:, : self.knots]
        return curve

    def likely(self) -> tuple[Array, Array]:
        """The weights and means of the shapes that still matter."""
        kept = self.weights > NEGLIGIBLE
        return self.weights[kept] / self.weights[kept].sum(), self.means[kept]

    def hoped(self) -> Array:
        """The weights of the likely shapes, if a prediction is to be believed."""
        hopes = self._prior.hopes
        weights: Array = (self.weights if hopes is None else self.weights * hopes)[self.weights > NEGLIGIBLE]
        return weights / float(weights.sum())

    def at_gain(self, sign: str, gain: float) -> Array:
        """For each likely shape, how much higher its curve would be if a sign's gain were no more than this."""
        gains = self._prior.sensors[sign].gains
        assert gains is not None
        factors: Array = np.maximum(gains[self.weights > NEGLIGIBLE] / gain, 1)
        return factors

    def doubt_removed(self, sign: str, stake: Array, rows: Array, noise: float) -> Array:
        """By how much one reading at each row would lower the standard deviation of `stake @ state`."""
        sensor, readings = self._prior.sensors[sign], self._readings(sign, rows)
        weights, means = self.likely()
        stakes = means @ stake
        stakes -= weights @ stakes
        shown = sensor.shown(readings @ means.T, rows, self.weights > NEGLIGIBLE)
        shown -= (shown @ weights)[:, None]
        shared = self.covariance @ stake
        variance = max(float(stake @ shared + weights @ stakes**2), 0.0)
        together = sensor.low_gain * (readings @ shared) + shown @ (weights * stakes)
        own = sensor.low_gain**2 * ((readings @ self.covariance) * readings).sum(axis=1) + shown**2 @ weights
        removed: Array = math.sqrt(variance) - np.sqrt(np.maximum(variance - together**2 / (own + noise), 0))
        return removed

    def update(self, sign: str, row: Array, value: float, noise: float) -> None:
        sensor, reading = self._prior.sensors[sign], self._readings(sign, row)
        shared = self.covariance @ reading
        errors = value - sensor.shown(self.means @ reading, row)
        # The shapes share a covariance, so it shrinks no faster than it would for a low gain.
        variance = float(reading @ shared) + noise / sensor.low_gain**2
        self.means += np.outer(errors if sensor.gains is None else errors / sensor.gains, shared / variance)
        self.covariance -= np.outer(shared, shared) / variance
        self._reweigh(-(errors**2) / (2 * sensor.low_gain**2 * variance))

    def _reweigh(self, log_likelihoods: Array) -> None:
        self._log_weights += log_likelihoods
        self._log_weights -= self._log_weights.max()
        self.weights: Array = np.exp(self._log_weights)
        self.weights /= self.weights.sum()

    def accrue(self, which: int, row: Array, constant: float) -> None:
        """Add `row @ curve + constant` to a total."""
        self.means[:, which] += self.means[:, : self.knots] @ row + constant
        self.covariance[which] += row @ self.covariance[: self.knots]
        self.covariance[:, which] += self.covariance[:, : self.knots] @ row
