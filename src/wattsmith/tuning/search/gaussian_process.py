"""A Gaussian process with automatic relevance determination: it learns how much each feature matters."""

import numpy as np

from wattsmith.tuning.search.features import Features, Floats, Points

PRIOR_DISTANCE = 0.7  # between two rows drawn at random
PRIOR_NOISE = 0.005  # as a share of the variance
MIN_NOISE = 1e-3  # keeps the covariance invertible in single precision
LEARNING_RATE = 0.2
MAX_STEP = 0.4


class GaussianProcess:
    """The covariance of two rows is exp(-distance), where each feature adds its difference times its weight."""

    def __init__(self, features: Features) -> None:
        self._owners = features.owners
        self._prior = np.log([*PRIOR_DISTANCE * features.weights / features.weights.sum(), PRIOR_NOISE])
        self._prior_stds = np.r_[features.prior_stds, 1]
        self._log_weights = self._prior.copy()  # of the weights, and then of the noise

    def predict(self, known: Points, targets: Floats, queries: Points) -> tuple[Floats, Floats]:
        """Posterior means and standard deviations, for targets of mean 0. It also updates the weights."""
        scales = np.exp(self._log_weights[self._owners] / 2).astype(np.float32)
        noise = np.exp(self._log_weights[-1]) + MIN_NOISE
        known, queries = known * scales, queries * scales
        covariance = _covariance(known, known)
        inverse = np.linalg.inv(covariance + noise * np.eye(len(known)))
        # Halfway between the targets' mean, which a search biases to good rows, and the generalised least squares one.
        prior_mean = 0.5 * (inverse.sum(0) @ targets) / inverse.sum()
        alpha = inverse @ (targets - prior_mean)
        variance = max((targets - prior_mean) @ alpha / len(known), 1e-9)

        if targets.any():  # the gradient of the log marginal likelihood
            by_covariance = np.outer(alpha, alpha) / variance - inverse
            by_pair = (by_covariance * covariance).astype(np.float32)
            by_column = (by_pair @ known * known).sum(0) - by_pair.sum(1) @ known**2
            self._ascend(np.r_[np.bincount(self._owners, by_column), noise * np.trace(by_covariance) / 2])

        cross = _covariance(queries, known)
        unexplained = 1 - (cross @ inverse.astype(np.float32) * cross).sum(1)
        return prior_mean + cross @ alpha, np.sqrt(variance * np.maximum(unexplained, 1e-5))

    def _ascend(self, gradient: Floats) -> None:
        """One step of gradient ascent on the log posterior. More for each measurement would overfit the first few."""
        gradient = gradient - (self._log_weights - self._prior) / self._prior_stds**2
        self._log_weights += np.clip(
            LEARNING_RATE * np.minimum(self._prior_stds, 1.5) ** 2 * gradient, -MAX_STEP, MAX_STEP
        )


def _covariance(these: Points, those: Points) -> Points:
    squares = [np.einsum("ij,ij->i", one, one) for one in (these, those)]
    return np.asarray(np.exp(2 * (these @ those.T) - squares[0][:, None] - squares[1]))
