"""What each candidate would do to the budget. The chance constraint that keeps the budget is in `by_curve`."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wattsmith.core.objective import Objective
from wattsmith.governor.account import Account
from wattsmith.governor.knots import Array
from wattsmith.governor.phase import Phase
from wattsmith.governor.posterior import TIME
from wattsmith.governor.setting_grid import Candidates
from wattsmith.progress.signals import ProgressSignal

Mask = NDArray[np.bool_]
_CDF_LINEAR, _CDF_CUBIC = 0.7988, 0.03528  # of the tanh approximation to the normal distribution


@dataclass(frozen=True)
class Situation:
    """What one decision is made from."""

    phase: Phase
    candidates: Candidates
    account: Account  # all that has been booked, apart from the totals in this phase's posteriors
    objective: Objective
    current: int | None  # the candidate in force
    hold_s: float  # how long the choice will stand

    @property
    def elapsed_s(self) -> float:
        return self.account.elapsed_s + self.phase.window.seconds

    @property
    def earned_s(self) -> float:
        """The budget so far, less the most that untimed windows can have lost."""
        untimed_s = self.phase.params.budget.ratio_margin * self.account.bound_s
        return self.objective.allowance * self.elapsed_s - untimed_s - self.account.margin_s

    @property
    def horizon_s(self) -> float:
        """Savings are spent over this long. The job's end is unknown, so its age stands in for what is left."""
        min_s, max_extra_s = self.phase.params.choice.horizon_s
        return self.hold_s + min_s + min(self.elapsed_s / self.phase.params.choice.horizon_divisor, max_extra_s)

    @property
    def future_s(self) -> float:
        """How long what is learnt now is expected to stay useful."""
        min_s, max_extra_s = self.phase.params.choice.future_s
        return min_s + min(self.phase.age_s * self.phase.params.choice.future_share, max_extra_s)

    @property
    def clock_ratio_rate(self) -> Array:
        """The seconds lost each second at each candidate, by a job that slows as much as its clocks do."""
        log_ratios = self.candidates.log_clock_ratios + self.candidates.log_mem_ratios
        return -self.phase.params.budget.ratio_margin * np.expm1(-log_ratios)

    def affords(self, budget_rate: Array, spare_s: float) -> Mask:
        return self.hold_s * (budget_rate - self.objective.allowance) <= spare_s


@dataclass(frozen=True)
class Forecast:
    """Arrays hold one value a candidate."""

    slowdown: Array  # the expected logarithm of step time. Nothing else here rests on a prediction.
    budget_rate: Array  # the seconds of budget used each second, with a safety margin
    safe: Mask  # whether the budget would still hold after one hold there
    spare_s: float  # the budget that is in hand even on a pessimistic view


def by_clock_ratio(now: Situation) -> Forecast:
    """While a job's speed is unknown, it is assumed to slow in proportion to its clocks."""
    phase, candidates, params = now.phase, now.candidates, now.phase.params.budget
    weights, means = phase.time.posterior.likely()
    lost_s = float(weights @ phase.cautious_losses_s(means[:, TIME]))
    variance = phase.time.posterior.total(TIME)[1]
    earlier = now.account.lost_s
    spare_s = now.earned_s - earlier.mean - lost_s - params.risk_z * math.sqrt(max(variance, 0) + earlier.variance)
    spare_s -= params.ratio_margin * phase.window.bound_s
    saturated = phase.credit.granted & (candidates.log_clock_ratios <= phase.params.mem_util.saturated_log_ratio)
    slope = np.where(saturated, phase.params.mem_util.saturated_slope, 1)
    rate = slope * now.clock_ratio_rate
    # The ratio is least reliable at low clocks, and a memory clock has been seen to cost more than its own.
    factor, extra = params.untimed_rate
    max_rate = factor * max(now.objective.allowance, spare_s / now.horizon_s) + extra
    usable = (candidates.log_mem_ratios == 0) & (rate <= max_rate)
    slowdown = np.where(usable, params.untimed_mean * slope * candidates.log_clock_ratios, np.inf)
    return Forecast(slowdown, rate, usable & now.affords(rate, spare_s), spare_s)


def by_curve(now: Situation) -> Forecast:
    """The debt (time lost less budget earned) is a mixture of normals, now and after a hold at each candidate."""
    phase, candidates, params = now.phase, now.candidates, now.phase.params.budget
    posterior, rows, allowance = phase.time.posterior, candidates.time_rows, now.objective.allowance
    weights, means = posterior.likely()
    knots, covariance = posterior.knots, posterior.covariance
    slowdowns = means[:, :knots] @ rows.T
    factors = phase.gain_factors()
    cautious = np.maximum(slowdowns, np.minimum(factors[:, None] * slowdowns, candidates.log_clock_ratios))
    losses = -np.expm1(-cautious)  # seconds lost each second, by component and candidate
    loss = weights @ losses
    loss_gradients = rows * (1 - loss)[:, None]

    # The debt now: its mean in each component, and its variance about those.
    gradient = debt_gradient(now)
    lost_s = phase.cautious_losses_s(means[:, TIME]) - factors * (np.expm1(-means[:, :knots]) @ phase.window.knot_s)
    debts = lost_s + now.account.lost_s.mean - now.earned_s
    mean_debt = float(weights @ debts)
    offsets = debts - mean_debt
    state_cov = covariance @ gradient
    within = max(float(gradient @ state_cov) + now.account.lost_s.variance, 1e-12)
    loss_cov = loss_gradients @ state_cov[:knots]
    loss_within = ((loss_gradients @ covariance[:knots, :knots]) * loss_gradients).sum(axis=1)
    std = math.sqrt(within + weights @ offsets**2)

    def within_after(seconds: float) -> Array:
        variance: Array = np.maximum(within + 2 * seconds * loss_cov + seconds**2 * loss_within, 1e-12)
        return variance

    # The chance constraint: P(debt > 0 after one hold) <= risk. A wider debt could be further over, so it risks less.
    risk = float(np.interp(std / (allowance * now.elapsed_s + 1e-9), *params.risk))
    if phase.booked.signal == "period":
        risk *= params.period_risk
    debts_after = (debts - now.hold_s * allowance)[:, None] + now.hold_s * losses
    safe = weights @ _normal_cdf(debts_after / np.sqrt(within_after(now.hold_s))) <= risk
    max_z, points = params.debt_grid
    levels = mean_debt + std * np.linspace(max_z, 0, points)
    spare_s = -float(np.interp(risk, weights @ _normal_cdf((debts[:, None] - levels) / math.sqrt(within)), levels))

    # A candidate spends its loss, and also widens the margin that the constraint demands.
    ahead_s = now.hold_s + params.margin_ahead_s
    between = weights @ offsets**2 + 2 * ahead_s * (weights * offsets) @ losses
    between += ahead_s**2 * (weights @ losses**2 - loss**2)
    std_ahead = np.sqrt(within_after(ahead_s) + np.maximum(between, 0))
    rate = loss + params.margin_share * params.risk_z * (std_ahead - std) / ahead_s

    # However noisy its steps, a job is not charged more than the clock ratio, unless they show that it should be.
    max_rate = np.maximum(now.clock_ratio_rate, loss)
    certain_s = min(now.earned_s - params.ratio_margin * (now.account.timed_bound_s + phase.window.bound_s), -mean_debt)
    safe |= now.affords(max_rate, certain_s)
    if phase.profile:  # it may be stale, so beyond what this phase has timed the job may slow as its clock does
        untried = np.maximum(candidates.log_clock_ratios + candidates.log_mem_ratios - phase.max_timed_log_ratio, 0)
        stale_rate = np.minimum(loss - np.expm1(-untried), max_rate)
        safe &= now.affords(stale_rate, spare_s + params.max_stale_s) | (untried == 0)
    # Only the time of a step means the same at another memory clock.
    by_steps = phase.primary is not None and phase.primary.signal == ProgressSignal.STEP_TIME
    observable = (candidates.log_mem_ratios == 0) | by_steps
    slowdown = np.where(observable, posterior.predicted_weights() @ slowdowns, np.inf)
    return Forecast(slowdown, np.minimum(rate, max_rate), safe & observable, max(spare_s, certain_s))


def debt_gradient(now: Situation) -> Array:
    """How the time lost so far depends on the filter's state."""
    posterior = now.phase.time.posterior
    gradient = np.zeros(len(posterior.covariance))
    gradient[TIME], gradient[: posterior.knots] = 1, now.phase.window.knot_s * np.exp(-posterior.curve())
    return gradient


def _normal_cdf(z: Array) -> Array:
    """Good to 0.0002, and spares the governing process SciPy's memory and start-up."""
    single = z.astype(np.float32)
    chance: Array = 0.5 + 0.5 * np.tanh(single * (_CDF_LINEAR + _CDF_CUBIC * single * single))
    return chance
