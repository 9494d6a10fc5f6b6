"""What each rung would do to the budget."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wattsmith.core.objective import Objective
from wattsmith.governor.account import BLIND_MEAN, Account
from wattsmith.governor.belief import TIME
from wattsmith.governor.grid import Array
from wattsmith.governor.ladder import Rungs
from wattsmith.governor.phase import Phase
from wattsmith.progress.hint import SATURATED_DEPTH, SATURATED_SLOPE
from wattsmith.progress.reading import Sign

# The accepted chance of being over budget, were the job to end at a given moment. The wider the doubt, as a share of
# the budget, the further over the job could be, and the smaller the chance.
DOUBTS, RISKS = (0.03, 0.15), (0.05, 0.012)
CAUTION = 1.9  # such a chance in standard deviations, where a rough figure will do
BOUND_MARGIN = 1.02  # a few jobs slow slightly more than their clock
AHEAD_S, MARGIN_SHARE = 5.0, 0.7  # a rung is charged this share of the margin that so long a stay would add
LESSON_STAKE_S = 0.2  # the most that a stale lesson can put a job over, until the next laps repay it
PERIOD_RISK = 0.5  # of those: a period is misread now and then, by more than its scatter shows
BLIND_REACH = 1.5  # without marks, no rung is used that spends this many times faster than the budget grows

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
    def earned_s(self) -> float:
        """The budget so far, less the most that untimed stretches can have lost."""
        return self.objective.allowance * self.elapsed_s - BOUND_MARGIN * self.account.bound_s - self.account.caution_s

    @property
    def horizon_s(self) -> float:
        """Savings are spent over this long. The job's end is unknown, so its age stands in for what is left."""
        return self.hold_s + 4 + min(self.elapsed_s / 3, 1800)

    @property
    def future_s(self) -> float:
        """How long what is learnt now is expected to stay useful."""
        return 30 + min(self.phase.age_s / 2, 3600)

    def affords(self, charge: Array, spare_s: float) -> Mask:
        return self.hold_s * (charge - self.objective.allowance) <= spare_s


@dataclass(frozen=True)
class Forecast:
    """Arrays hold one value a rung."""

    slowdown: Array  # the logarithm of step time that is hoped for. Nothing else here rests on a prediction.
    charge: Array  # the seconds of budget used each second, with a margin for doubt
    safe: Mask  # whether the budget would still hold after one stay there
    spare_s: float  # the budget that is in hand even on a pessimistic view


def by_clock_ratio(now: Situation) -> Forecast:
    """A job cannot slow by more than its clocks do, so without marks that is what it is charged."""
    weights, means = now.phase.time.belief.likely()
    lost_s = float(weights @ now.phase.cautious_losses_s(means[:, TIME]))
    variance = now.phase.time.belief.total(TIME)[1]
    earlier = now.account.lost_s
    spare_s = now.earned_s - earlier.mean - lost_s - CAUTION * math.sqrt(max(variance, 0) + earlier.variance)
    spare_s -= BOUND_MARGIN * now.phase.open.bound_s
    share = np.where(now.phase.credit.granted & (now.rungs.clock_depths <= SATURATED_DEPTH), SATURATED_SLOPE, 1)
    charge = share * _ceiling(now.rungs)
    # The ratio is least reliable at low clocks, and a memory clock has been seen to cost more than its own.
    reach = BLIND_REACH * max(now.objective.allowance, spare_s / now.horizon_s) + 0.015
    usable = (now.rungs.mem_depths == 0) & (charge <= reach)
    slowdown = np.where(usable, BLIND_MEAN * share * now.rungs.clock_depths, np.inf)
    return Forecast(slowdown, charge, usable & now.affords(charge, spare_s), spare_s)


def by_curve(now: Situation) -> Forecast:
    """The debt (time lost less budget earned) is a mixture of normals, now and after a stay at each rung."""
    belief, rows, allowance = now.phase.time.belief, now.rungs.time_rows, now.objective.allowance
    weights, means = belief.likely()
    knots, covariance = belief.knots, belief.covariance
    slowdowns = means[:, :knots] @ rows.T
    caution = now.phase.caution()
    cautious = np.maximum(slowdowns, np.minimum(caution[:, None] * slowdowns, now.rungs.clock_depths))
    losses = -np.expm1(-cautious)  # seconds lost each second, by shape and rung
    loss = weights @ losses
    slopes = rows * (1 - loss)[:, None]

    debt = debt_weights(now)
    lost_s = now.phase.cautious_losses_s(means[:, TIME]) - caution * (
        np.expm1(-means[:, :knots]) @ now.phase.open.knot_s
    )
    debts = lost_s + now.account.lost_s.mean - now.earned_s
    mean_debt = float(weights @ debts)
    apart = debts - mean_debt
    shared = covariance @ debt
    within = max(float(debt @ shared) + now.account.lost_s.variance, 1e-12)  # the variance about each shape
    together = slopes @ shared[:knots]
    loss_within = ((slopes @ covariance[:knots, :knots]) * slopes).sum(axis=1)
    sd = math.sqrt(within + weights @ apart**2)
    risk = float(np.interp(sd / (allowance * now.elapsed_s + 1e-9), DOUBTS, RISKS))
    risk *= PERIOD_RISK if now.phase.booked.signal == "period" else 1

    def within_after(seconds: float) -> Array:
        variance: Array = np.maximum(within + 2 * seconds * together + seconds**2 * loss_within, 1e-12)
        return variance

    overdrafts = (debts - now.hold_s * allowance)[:, None] + now.hold_s * losses
    safe = weights @ _normal_cdf(overdrafts / np.sqrt(within_after(now.hold_s))) <= risk
    levels = mean_debt + sd * np.linspace(4, 0, 13)
    spare_s = -float(np.interp(risk, weights @ _normal_cdf((debts[:, None] - levels) / math.sqrt(within)), levels))

    ahead_s = now.hold_s + AHEAD_S
    between = (
        weights @ apart**2 + 2 * ahead_s * (weights * apart) @ losses + ahead_s**2 * (weights @ losses**2 - loss**2)
    )
    charge = loss + MARGIN_SHARE * CAUTION * (np.sqrt(within_after(ahead_s) + np.maximum(between, 0)) - sd) / ahead_s

    # However noisy its marks, a job is not charged more than the clock ratio, unless the marks say that it should be.
    ceiling = np.maximum(_ceiling(now.rungs), loss)
    certain_s = min(now.earned_s - BOUND_MARGIN * (now.account.timed_bound_s + now.phase.open.bound_s), -mean_debt)
    safe |= now.affords(ceiling, certain_s)
    if now.phase.lesson:  # it may be stale, so beyond what this phase has timed the job may slow as its clock does
        unproven = np.maximum(now.rungs.clock_depths + now.rungs.mem_depths - now.phase.deepest_timed, 0)
        safe &= now.affords(np.minimum(loss - np.expm1(-unproven), ceiling), spare_s + LESSON_STAKE_S) | (unproven == 0)
    # Only the time of a step means the same at another memory clock.
    seen = (now.rungs.mem_depths == 0) | (now.phase.lead is not None and now.phase.lead.sign == Sign.PACE)
    slowdown = np.where(seen, belief.hoped() @ slowdowns, np.inf)
    return Forecast(slowdown, np.minimum(charge, ceiling), safe & seen, max(spare_s, certain_s))


def debt_weights(now: Situation) -> Array:
    """How the time lost so far depends on the state of the belief."""
    belief = now.phase.time.belief
    debt = np.zeros(len(belief.covariance))
    debt[TIME], debt[: belief.knots] = 1, now.phase.open.knot_s * np.exp(-belief.curve())
    return debt


def _ceiling(rungs: Rungs) -> Array:
    ceiling: Array = -BOUND_MARGIN * np.expm1(-rungs.clock_depths - rungs.mem_depths)
    return ceiling


def _normal_cdf(z: Array) -> Array:
    """Good to 0.0002, and spares the governing process SciPy's memory and start-up."""
    single = z.astype(np.float32)
    chance: Array = 0.5 + 0.5 * np.tanh(single * (0.7988 + 0.03528 * single * single))
    return chance
