"""Choose the next rung: the one whose objective, time lost and worth as evidence add up best."""

import math

import numpy as np

from wattsmith.governor.belief import ENERGY
from wattsmith.governor.forecast import CAUTION, Forecast, Situation, debt_weights
from wattsmith.governor.grid import Array
from wattsmith.governor.priors import POWER
from wattsmith.governor.survey import survey

WORTHWHILE = 0.008  # of the objective: a smaller gain does not justify touching the GPU
STICKY = 0.004  # nor this one a switch
OPTIMISM = 0.5  # standard deviations by which a power that is in doubt is taken to be lower
LAST_HOPE = 1.5  # likewise, before a job is left alone
PRICES = np.geomspace(0.3, 30, 64)  # of a second lost, in seconds' worth of the objective
TIME_CURIOSITY = 0.28  # one lap's evidence is valued below its face, since later laps would give much of it anyway
POWER_CURIOSITY = 0.12  # the saving that is reported rests on the curve of power
RESERVE = 0.2  # of the budget that one stay earns
REPAY_S = 8.0
LINGER, MAX_LINGER_S = 0.03, 120.0  # the longer a phase has lasted, the longer a working rung is kept


def choose(now: Situation, ahead: Forecast, timed: bool) -> tuple[int, float]:
    """The rung, where 0 is the setting as found, and for how long beyond one stay it need not be reconsidered."""
    rung = _rung(now, ahead, timed)
    excess = float(ahead.charge[rung]) - now.objective.allowance
    if rung != now.current and abs(excess) > now.objective.allowance / 2:  # a probe
        return rung, 0.0
    affordable_s = ahead.spare_s / excess if excess > 0 else math.inf
    return rung, max(min(affordable_s, now.phase.age_s * LINGER, MAX_LINGER_S) - now.hold_s, 0.0)


def choose_to_hold(now: Situation, ahead: Forecast) -> int:
    """The best rung that can be paid for however long it is kept."""
    cost = np.where(ahead.safe & (ahead.charge <= now.objective.allowance), _cost(now, ahead.slowdown), np.inf)
    return int(cost.argmin()) if cost.min() <= 1 - WORTHWHILE else 0


def _rung(now: Situation, ahead: Forecast, timed: bool) -> int:
    cost = _cost(now, ahead.slowdown)
    if cost.min() > 1 - WORTHWHILE:
        # A GPU at its power limit saves nothing at first, so one shallow look must not settle it for good.
        cost = _cost(now, ahead.slowdown, LAST_HOPE)
        if cost.min() > 1 - WORTHWHILE:
            return 0
    worth = _worth_for_power(now)
    if timed:
        noise = now.phase.lap_noise(now.hold_s)
        if (visit := survey(now, ahead, noise)) is not None:
            return visit
        worth += _worth_for_time(now, ahead, cost, noise)
    total = cost - worth / now.hold_s
    total[1:][~ahead.safe[1:]] = np.inf
    if now.current is not None:
        total[now.current] -= STICKY

    # Debt is repaid fast, and savings are spent slowly. The rate that this gives seldom falls on a rung. Of the two
    # around it, the deeper is taken whenever it can be paid for outright.
    spare_s = ahead.spare_s - RESERVE * now.objective.allowance * now.hold_s
    rate = now.objective.allowance + spare_s / (now.horizon_s if spare_s > 0 else now.hold_s + REPAY_S)
    price, picks = _price(total, ahead.charge, rate)
    deeper = picks[max(price - 1, 0)]
    return deeper if now.affords(ahead.charge, spare_s)[deeper] else picks[price]


def _cost(now: Situation, slowdown: Array, optimism: float = OPTIMISM) -> Array:
    """The objective at each rung, against 1 as found."""
    belief, rows = now.phase.power.belief, now.rungs.power_rows
    found_w = math.exp(now.phase.power.expected(POWER, rows[0])[0])
    mean, sd = belief.along(rows)
    power_w = found_w * np.exp(mean - optimism * sd)
    host_w = now.objective.host_w
    cost: Array = (power_w + host_w) / (found_w + host_w) * np.exp(now.objective.metric.time_exponent * slowdown)
    return cost


def _price(cost: Array, charge: Array, rate: float) -> tuple[int, list[int]]:
    """The lowest of PRICES at which the cheapest rung spends no more than `rate`, and the cheapest rung at each."""
    picks = (cost + PRICES[:, None] * charge).argmin(axis=1)
    fits = charge[picks] <= rate
    return (int(fits.argmax()) if fits.any() else len(PRICES) - 1), picks.tolist()


def _worth_for_time(now: Situation, ahead: Forecast, cost: Array, noise: float) -> Array:
    """Doubt is paid for by a margin in the budget, so a lap that removes doubt earns time, which buys energy.

    This is what sends a job back to the setting as found: often while the budget binds, and seldom once it does not.
    """
    belief, rows = now.phase.time.belief, now.rungs.time_rows
    rate = now.objective.allowance + max(ahead.spare_s, 0) / now.horizon_s
    kept = np.exp(-ahead.slowdown)
    hoped = np.where(1 - kept <= rate, cost, np.inf).argmin()
    stake = debt_weights(now)
    stake[: belief.knots] += now.future_s * kept[hoped] * rows[hoped]
    price = float(PRICES[_price(cost, ahead.charge, rate)[0]])
    assert now.phase.lead is not None
    return TIME_CURIOSITY * price * CAUTION * belief.doubt_removed(now.phase.lead.sign, stake, rows, noise)


def _worth_for_power(now: Situation) -> Array:
    power, rows = now.phase.power, now.rungs.power_rows
    stake = np.zeros(len(power.belief.covariance))
    stake[ENERGY] = math.exp(-power.expected(POWER, rows[0])[0])
    stake[: power.belief.knots] = now.future_s * rows[now.current or 0]
    return POWER_CURIOSITY * power.belief.doubt_removed(POWER, stake, rows, power.noise(POWER) / now.hold_s)
