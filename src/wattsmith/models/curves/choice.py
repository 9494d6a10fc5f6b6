"""Choose a setting from a prediction."""

import math

import numpy as np

from wattsmith.core.arrays import Array, Mask
from wattsmith.core.objective import Objective
from wattsmith.core.prediction import Prediction

MIN_GAIN = 0.003
PENALTY = 0.15  # breaking the limit forfeits the gain, and this much more


def gains(log_time: Array, log_energy: Array, objective: Objective) -> Array:
    return -np.expm1(np.minimum(log_energy + (objective.metric.time_exponent - 1) * log_time, 50))


def risks(prediction: Prediction, objective: Objective) -> Array:
    """The chance that each setting breaks the limit."""
    assert prediction.slower_than
    return prediction.slower_than(math.log1p(objective.max_slowdown))


def best(prediction: Prediction, objective: Objective, max_risk: float, among: Mask | bool = True) -> int | None:
    """The setting with the highest expected gain, after the penalty for its risk. None is the default."""
    risk, gain = risks(prediction, objective), gains(prediction.log_time, prediction.log_energy, objective)
    within = prediction.log_time <= math.log1p(objective.max_slowdown)
    worth = np.where(among & within & (risk <= max_risk), gain * (1 - risk) - PENALTY * risk, 0)
    return int(worth.argmax()) if worth.max() > MIN_GAIN else None
