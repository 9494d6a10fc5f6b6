"""Choose a candidate: minimise the objective, plus a Lagrange multiplier on time, less the value of information."""

import functools
import math

import numpy as np

from wattsmith.governor.exploration import forced_visit
from wattsmith.governor.forecast import Forecast, Situation, debt_gradient
from wattsmith.governor.knots import Array
from wattsmith.governor.posterior import ENERGY
from wattsmith.governor.priors import POWER

_geomspace = functools.cache(np.geomspace)


def choose(now: Situation, forecast: Forecast, speed_known: bool) -> tuple[int, float]:
    """The candidate, where 0 is the setting as found, and for how long beyond one hold it need not be reconsidered."""
    params, allowance = now.phase.params, now.objective.allowance
    candidate = _best(now, forecast, speed_known)
    excess = float(forecast.budget_rate[candidate]) - allowance
    if candidate != now.current and abs(excess) > params.choice.probe_share * allowance:
        return candidate, 0.0
    affordable_s = forecast.spare_s / excess if excess > 0 else math.inf
    keep_s = min(affordable_s, now.phase.age_s * params.timing.keep_share, params.timing.max_keep_s)
    return candidate, max(keep_s - now.hold_s, 0.0)


def choose_to_hold(now: Situation, forecast: Forecast) -> int:
    """The best candidate that can be paid for however long it is kept."""
    params = now.phase.params.choice
    sustainable = forecast.safe & (forecast.budget_rate <= now.objective.allowance)
    cost = np.where(sustainable, _cost(now, forecast.slowdown, params.optimism_z), np.inf)
    return int(cost.argmin()) if cost.min() <= 1 - params.min_gain else 0


def _best(now: Situation, forecast: Forecast, speed_known: bool) -> int:
    params = now.phase.params.choice
    cost = _cost(now, forecast.slowdown, params.optimism_z)
    if cost.min() > 1 - params.min_gain:
        # A GPU at its power limit saves nothing at first, so one small step down must not settle it for good.
        cost = _cost(now, forecast.slowdown, params.last_optimism_z)
        if cost.min() > 1 - params.min_gain:
            return 0
    information = _value_of_power_reading(now)
    if speed_known:
        noise = now.phase.window_variance(now.hold_s)
        if (visit := forced_visit(now, forecast, noise)) is not None:
            return visit
        information += _value_of_speed_reading(now, forecast, cost, noise)
    total = cost - information / now.hold_s
    total[1:][~forecast.safe[1:]] = np.inf
    if now.current is not None:
        total[now.current] -= params.min_switch_gain

    # Debt is repaid fast, and savings are spent slowly. The rate that this gives seldom falls on a candidate. Of the
    # two around it, the slower is taken whenever it can be paid for outright.
    spare_s = forecast.spare_s - params.reserve * now.objective.allowance * now.hold_s
    rate = now.objective.allowance + spare_s / (now.horizon_s if spare_s > 0 else now.hold_s + params.repay_s)
    at, picks = _relax(total, forecast.budget_rate, rate, _geomspace(*params.multipliers))
    slower = picks[max(at - 1, 0)]
    return slower if now.affords(forecast.budget_rate, spare_s)[slower] else picks[at]


def _cost(now: Situation, slowdown: Array, optimism_z: float) -> Array:
    """The objective at each candidate, against 1 as found, by a lower confidence bound on its power."""
    power, rows = now.phase.power, now.candidates.power_rows
    found_w = math.exp(power.expected(POWER, rows[0])[0])
    mean, std = power.posterior.along(rows)
    power_w = found_w * np.exp(mean - optimism_z * std)
    host_w = now.objective.host_w
    cost: Array = (power_w + host_w) / (found_w + host_w) * np.exp(now.objective.metric.time_exponent * slowdown)
    return cost


def _relax(cost: Array, budget_rate: Array, rate: float, multipliers: Array) -> tuple[int, list[int]]:
    """Lagrangian relaxation: the index of the lowest multiplier whose best candidate keeps to `rate`, and each best."""
    picks = (cost + multipliers[:, None] * budget_rate).argmin(axis=1)
    fits = budget_rate[picks] <= rate
    return (int(fits.argmax()) if fits.any() else len(multipliers) - 1), picks.tolist()


def _value_of_speed_reading(now: Situation, forecast: Forecast, cost: Array, noise: float) -> Array:
    """Value of information: one more window narrows the safety margin, which frees budget, which saves energy.

    This is what sends a job back to the setting as found: often while the budget binds, and seldom once it does not.
    """
    params, posterior, rows = now.phase.params, now.phase.time.posterior, now.candidates.time_rows
    rate = now.objective.allowance + max(forecast.spare_s, 0) / now.horizon_s
    speed = np.exp(-forecast.slowdown)
    target = np.where(1 - speed <= rate, cost, np.inf).argmin()
    gradient = debt_gradient(now)
    gradient[: posterior.knots] += now.future_s * speed[target] * rows[target]
    multipliers = _geomspace(*params.choice.multipliers)
    multiplier = float(multipliers[_relax(cost, forecast.budget_rate, rate, multipliers)[0]])
    assert now.phase.primary is not None
    reduction_s = posterior.std_reduction(now.phase.primary.signal, gradient, rows, noise)
    return params.choice.time_information * multiplier * params.budget.risk_z * reduction_s


def _value_of_power_reading(now: Situation) -> Array:
    """Value of information: one more window narrows the interval of the saving that is reported."""
    power, rows = now.phase.power, now.candidates.power_rows
    gradient = np.zeros(len(power.posterior.covariance))
    gradient[ENERGY] = math.exp(-power.expected(POWER, rows[0])[0])
    gradient[: power.posterior.knots] = now.future_s * rows[now.current or 0]
    reduction = power.posterior.std_reduction(POWER, gradient, rows, power.noise(POWER) / now.hold_s)
    return now.phase.params.choice.power_information * reduction
