"""The setting to take on a prediction's word."""

import math

import numpy as np

from wattsmith.core.objective import Objective
from wattsmith.core.prediction import Prediction
from wattsmith.models.curves.grid import Array, Mask

LEAST_GAIN = 0.005


def costs(log_time: Array, log_energy: Array, objective: Objective) -> Array:
    return log_energy + (objective.metric.time_exponent - 1) * log_time


def best(prediction: Prediction, objective: Objective, among: Mask | bool = True) -> int | None:
    """The cheapest whose time is within the limit even at the top of its interval. None is the default."""
    assert prediction.interval is not None
    cost = costs(prediction.log_time, prediction.log_energy, objective)
    allowed = (prediction.interval[1, : len(cost)] <= math.log1p(objective.max_slowdown)) & (cost < -LEAST_GAIN) & among
    return int(np.where(allowed, cost, np.inf).argmin()) if allowed.any() else None
