"""A Gaussian process that learns how much each feature matters."""

import numpy as np

from wattsmith.tuning.search.features import Features, Floats, Points

REACH = 0.7  # the distance between two rows drawn at random, before any evidence
NOISE = 0.005  # as a share of the variance
MIN_NOISE = 1e-3  # keeps the covariance invertible in single precision
RATE = 0.2
MAX_STEP = 0.4


class Process:
    """The covariance of two rows is exp(-distance), where each feature adds its difference times its weight."""

    def __init__(self, features: Features) -> None:
        self._owners = features.owners
        self._prior = np.log([*REACH * features.weights / features.weights.sum(), NOISE])
        self._doubts = np.r_[features.doubts, 1]
        self._logs = self._prior.copy()  # of the weights, and then of the noise

    def predict(self, known: Points, targets: Floats, asked: Points) -> tuple[Floats, Floats]:
        """Means and deviations, for targets of mean 0. Each call also moves the weights one step uphill."""
        stretch = np.exp(self._logs[self._owners] / 2).astype(np.float32)
        noise = np.exp(self._logs[-1]) + MIN_NOISE
        known, asked = known * stretch, asked * stretch
        covariance = _covariance(known, known)
        inverse = np.linalg.inv(covariance + noise * np.eye(len(known)))
        # Halfway between the mean of what was measured, which leans to the good, and one that discounts clusters.
        level = 0.5 * (inverse.sum(0) @ targets) / inverse.sum()
        pull = inverse @ (targets - level)
        variance = max((targets - level) @ pull / len(known), 1e-9)

        if targets.any():
            surprise = np.outer(pull, pull) / variance - inverse
            links = (surprise * covariance).astype(np.float32)
            by_column = (links @ known * known).sum(0) - links.sum(1) @ known**2
            self._climb(np.r_[np.bincount(self._owners, by_column), noise * np.trace(surprise) / 2])

        cross = _covariance(asked, known)
        left = 1 - (cross @ inverse.astype(np.float32) * cross).sum(1)
        return level + cross @ pull, np.sqrt(variance * np.maximum(left, 1e-5))

    def _climb(self, slopes: Floats) -> None:
        """The slopes are the log likelihood's. One step for each measurement keeps up, and does not overfit a few."""
        slopes = slopes - (self._logs - self._prior) / self._doubts**2
        self._logs += np.clip(RATE * np.minimum(self._doubts, 1.5) ** 2 * slopes, -MAX_STEP, MAX_STEP)


def _covariance(these: Points, those: Points) -> Points:
    squares = [np.einsum("ij,ij->i", one, one) for one in (these, those)]
    return np.asarray(np.exp(2 * (these @ those.T) - squares[0][:, None] - squares[1]))
