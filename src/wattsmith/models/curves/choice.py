"""The setting to take on a prediction's word."""

import math

import numpy as np

from wattsmith.core.objective import Objective
from wattsmith.core.prediction import Prediction
from wattsmith.models.curves.grid import Array, Mask

MIN_GAIN = 0.003
FINE = 0.15  # breaking the limit forfeits the gain, and this much more


def gains(log_time: Array, log_energy: Array, objective: Objective) -> Array:
    return -np.expm1(np.minimum(log_energy + (objective.metric.time_exponent - 1) * log_time, 50))


def risks(prediction: Prediction, objective: Objective) -> Array:
    """The chance that each setting breaks the limit."""
    assert prediction.slower_than
    return prediction.slower_than(math.log1p(objective.max_slowdown))


def best(prediction: Prediction, objective: Objective, max_risk: float, among: Mask | bool = True) -> int | None:
    """The setting that is worth most, once its risk is paid for. None is the default."""
    risk, gain = risks(prediction, objective), gains(prediction.log_time, prediction.log_energy, objective)
    within = prediction.log_time <= math.log1p(objective.max_slowdown)
    worth = np.where(among & within & (risk <= max_risk), gain * (1 - risk) - FINE * risk, 0)
    return int(worth.argmax()) if worth.max() > MIN_GAIN else None
