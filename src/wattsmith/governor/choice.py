"""Choose the next setting: the one whose cost, time lost and worth as evidence add up best."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wattsmith.core.objective import Objective
from wattsmith.governor.account import BLIND_MEAN, Account
from wattsmith.governor.belief import ENERGY, HINT, TIME, Belief
from wattsmith.governor.grid import Array
from wattsmith.governor.ladder import Rungs
from wattsmith.governor.phase import Phase

RISK = 0.03  # the accepted chance of being over budget, were the job to end at a given moment
CAUTION = 1.9  # the same in standard deviations
BOUND_MARGIN = 1.02  # a few jobs slow slightly more than their clock
BLIND_REACH = 1.5
WORTHWHILE = 0.008  # a smaller gain does not justify touching the GPU
STICKY = 0.002  # nor this one a switch
OPTIMISM = 0.3
LEAST_PRICE = 0.1
HORIZON, HORIZON_S = 0.2, 4.0
QUICK_S = 8.0
AHEAD_S = 5.0
MARGIN = 0.5
HOPE = 1.0
SURVEY_SNR = 7
SURVEY_DEPTH = 0.7
SURVEY_FROM = 0.25
SURVEY_DOUBT = 0.2
SURVEY_GIVE = 0.7
FUTURE, FUTURE_S = 0.5, 30.0
KAPPA = 0.35
REPORT = 0.1
RESERVE = 0.5
PRICES = np.geomspace(LEAST_PRICE, 30, 64)

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Situation:
    phase: Phase
    rungs: Rungs
    account: Account  # all that has been booked, apart from what this phase's curves hold
    objective: Objective
    current: int | None  # the rung in force
    hold_s: float  # how long the choice will stand

    @property
    def elapsed_s(self) -> float:
        return self.account.elapsed_s + self.phase.open.seconds

    @property
    def slack_s(self) -> float:
        earned_s = self.objective.allowance * self.elapsed_s
        return earned_s - self.account.lost_s.mean - BOUND_MARGIN * self.account.bound_s

    @property
    def horizon_s(self) -> float:
        """The job's end is unknown, so its age stands in for what is left."""
        return self.hold_s + HORIZON_S + min(HORIZON * self.elapsed_s, 1800)

    @property
    def future_s(self) -> float:
        """How long what is learnt now is expected to stay useful."""
        return FUTURE_S + min(FUTURE * self.phase.age_s, 3600)


def by_marks(now: Situation) -> int:
    """Steer by the curve of step time."""
    belief, rows = now.phase.time.belief, now.rungs.time_rows
    weights, means = belief.likely()
    knots, covariance = belief.knots, belief.covariance
    slowdowns = means[:, :knots] @ rows.T
    losses = -np.expm1(-slowdowns)  # seconds lost each second, by shape and rung
    loss = weights @ losses
    slopes = rows * (1 - loss)[:, None]

    debt = np.zeros(len(covariance))
    debt[TIME], debt[:knots] = 1, now.phase.open.time_row * np.exp(-belief.curve())
    debts = means[:, TIME] - np.expm1(-means[:, :knots]) @ now.phase.open.time_row - now.slack_s
    shared = covariance @ debt
    debt_variance = max(float(debt @ shared) + now.account.lost_s.variance, 1e-12)
    together = slopes @ shared[:knots]
    loss_variance = ((slopes @ covariance[:knots, :knots]) * slopes).sum(axis=1)

    def within(after_s: float) -> Array:
        variance: Array = np.maximum(debt_variance + 2 * after_s * together + after_s**2 * loss_variance, 1e-12)
        return variance

    overdrafts = debts[:, None] + now.hold_s * (losses - now.objective.allowance)
    safe = weights @ _normal_cdf(overdrafts / np.sqrt(within(now.hold_s))) <= RISK
    spare_s = -_quantile(weights, debts, math.sqrt(debt_variance))

    # A rung is charged its expected loss, and the margin that staying there would add to the debt.
    apart = debts - weights @ debts
    ahead_s = now.hold_s + AHEAD_S
    sd_ahead = np.sqrt(within(ahead_s) + weights @ (apart[:, None] + ahead_s * (losses - loss)) ** 2)
    charge = loss + MARGIN * CAUTION * (sd_ahead - math.sqrt(debt_variance + weights @ apart**2)) / ahead_s
    cost = _cost(now, weights @ slowdowns)

    # Doubt is paid for by a margin in the budget, so a lap that removes doubt earns time, which buys energy.
    usual_rate = now.objective.allowance + max(spare_s, 0) / now.horizon_s
    price = float(PRICES[_price(cost, charge, usual_rate)])
    stake = debt.copy()
    stake[:knots] += now.future_s * slopes[np.where(loss <= HOPE * usual_rate, cost, np.inf).argmin()]
    noise = now.phase.time.noise / (now.phase.steps_per_s * now.hold_s)
    worth = KAPPA * price * CAUTION * _doubt_removed(belief, stake, rows, noise) / now.hold_s

    # Shallow laps teach nothing about a noisy job, so it rests until a deep one is affordable.
    depths = now.rungs.clock_depths
    wanted = min(SURVEY_SNR * math.sqrt(noise), SURVEY_DEPTH)
    deep = int(np.abs(depths + 10 * now.rungs.mem_depths - wanted).argmin())
    doubt = math.sqrt(weights @ (slowdowns[:, deep] - weights @ slowdowns[:, deep]) ** 2)
    if (
        wanted > SURVEY_FROM
        and depths[deep] > 0.8 * wanted
        and doubt > SURVEY_DOUBT * wanted
        and cost.min() < 1 - WORTHWHILE
    ):
        if weights @ slowdowns[:, deep] < SURVEY_GIVE * wanted:
            return deep if safe[deep] else 0
    return _best(now, cost, worth, charge, safe, spare_s)


def by_clock_ratio(now: Situation) -> int:
    """Steer a job that gives no marks. It cannot slow by more than its clocks do, so that is what it is charged."""
    rungs = now.rungs
    lost_s, variance = now.phase.time.belief.total(TIME)
    spare_s = now.slack_s - lost_s - CAUTION * math.sqrt(max(variance, 0) + now.account.lost_s.variance)
    spare_s -= BOUND_MARGIN * now.phase.open.bound_s
    charge = -BOUND_MARGIN * np.expm1(-rungs.clock_depths)
    # A memory clock has been seen to cost more than its ratio, so it is turned only under the eye of marks.
    usable = (rungs.mem_depths == 0) & (
        charge <= BLIND_REACH * max(now.objective.allowance, spare_s / now.horizon_s) + 0.015
    )
    safe = usable & (now.hold_s * (charge - now.objective.allowance) <= spare_s)
    cost = np.where(usable, _cost(now, BLIND_MEAN * rungs.clock_depths), np.inf)
    return _best(now, cost, np.zeros(len(cost)), charge, safe, spare_s)


def _cost(now: Situation, slowdown: Array) -> Array:
    """The objective at each rung, against 1 as found. Untried power gets the benefit of the doubt."""
    belief, rows = now.phase.power.belief, now.rungs.power_rows
    found_w = math.exp(now.phase.power.expected(rows[0]))
    doubt = ((rows @ belief.covariance[: belief.knots, : belief.knots]) * rows).sum(axis=1)
    power_w = found_w * np.exp(rows @ belief.curve() - OPTIMISM * np.sqrt(np.maximum(doubt, 0)))
    host_w = now.objective.host_w
    cost: Array = (power_w + host_w) / (found_w + host_w) * np.exp(now.objective.metric.time_exponent * slowdown)
    return cost


def _price(cost: Array, charge: Array, rate: float) -> int:
    """Which of PRICES a lost second must cost, for the cheapest rung to lose no more than `rate`."""
    fits = charge[(cost + PRICES[:, None] * charge).argmin(axis=1)] <= rate
    return int(fits.argmax()) if fits.any() else len(PRICES) - 1


def _doubt_removed(belief: Belief, stake: Array, rows: Array, noise: float) -> Array:
    """By how much one lap at each rung would lower the standard deviation of `stake @ state`."""
    weights, means = belief.likely()
    centred = means - weights @ means
    covariance = belief.covariance + (centred.T * weights) @ centred
    readings = np.zeros((len(rows), len(stake)))
    readings[:, : belief.knots], readings[:, belief.knots : HINT] = rows, 1
    shared = covariance @ stake
    variance = max(float(stake @ shared), 0.0)
    explained = (readings @ shared) ** 2 / (((readings @ covariance) * readings).sum(axis=1) + noise)
    removed: Array = math.sqrt(variance) - np.sqrt(np.maximum(variance - explained, 0))
    return removed


def _best(now: Situation, cost: Array, worth: Array, charge: Array, safe: Mask, spare_s: float) -> int:
    if cost.min() > 1 - WORTHWHILE:
        return 0
    # The saving that is reported rests on the curve of power, so evidence on that is worth a little too.
    power, rows = now.phase.power, now.rungs.power_rows
    stake = np.zeros(len(power.belief.covariance))
    stake[ENERGY] = math.exp(-power.expected(rows[0]))
    stake[: power.belief.knots] = now.future_s * rows[now.current or 0]
    worth = worth + REPORT * _doubt_removed(power.belief, stake, rows, power.noise / now.hold_s) / now.hold_s
    total = cost - worth
    total[1:][~safe[1:]] = np.inf
    if now.current is not None:
        total[now.current] -= STICKY

    # The rate seldom falls on a rung. Of the two around it, the deeper is taken whenever it can be paid for outright.
    allowance = now.objective.allowance
    spare_s -= RESERVE * allowance * now.hold_s
    price = _price(total, charge, allowance + spare_s / (now.horizon_s if spare_s > 0 else now.hold_s + QUICK_S))
    shallower, deeper = (int((total + PRICES[at] * charge).argmin()) for at in (price, max(price - 1, 0)))
    return deeper if now.hold_s * (charge[deeper] - allowance) <= spare_s else shallower


def _quantile(weights: Array, means: Array, sd: float) -> float:
    """The value that a mixture of normals exceeds with the chance RISK."""
    centre = float(weights @ means)
    values = centre + math.sqrt(sd**2 + weights @ (means - centre) ** 2) * np.linspace(4, 0, 13)
    return float(np.interp(RISK, weights @ _normal_cdf((means[:, None] - values) / sd), values))


def _normal_cdf(z: Array) -> Array:
    """Good to 0.0002, and spares the governing process SciPy's memory and start-up."""
    chance: Array = 0.5 + 0.5 * np.tanh(z * (0.7988 + 0.03528 * z * z))
    return chance
