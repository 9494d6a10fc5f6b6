"""Forced exploration: visits that the value of one window's information is too short-sighted to ask for."""

import math

import numpy as np

from wattsmith.governor.forecast import DecisionContext, Forecast
from wattsmith.governor.knots import KNOTS, Array
from wattsmith.governor.phase import Phase
from wattsmith.progress.signals import ProgressSignal


class PeriodSearch:
    """A period shows only at a steady setting, so a phase without one holds still now and then, each time longer."""

    def __init__(self) -> None:
        self._due_s = self._until_s = 0.0

    def begins(self, phase: Phase) -> bool:
        params = phase.params.exploration
        if phase.age_s < self._due_s:
            return False
        (share, max_s), (growth, min_age_s) = params.search_length, params.next_search
        if self._due_s:
            self._until_s = phase.age_s + min(share * phase.age_s, max_s)
        elif not phase.profile or ProgressSignal.STEP_TIME in phase.profile.fingerprint:  # else it has no period
            self._until_s = phase.age_s + params.first_search_s
        self._due_s = max(growth * phase.age_s, min_age_s)
        return self.goes_on(phase)

    def goes_on(self, phase: Phase) -> bool:
        return phase.age_s < self._until_s


def forced_visit(context: DecisionContext, forecast: Forecast, noise: float) -> int | None:
    """The candidate to visit next, if any. `noise` is the variance of one window."""
    if _baseline_is_stale(context, forecast):
        return 0
    probe = _probe_through_noise(context, noise) or _probe_for_gain(context)
    return probe if probe is None or forecast.safe[probe] else 0  # it saves up for the probe as found


def _baseline_is_stale(context: DecisionContext, forecast: Forecast) -> bool:
    """Every slowdown is measured from the speed as found, which must not rest on one or two windows long ago."""
    phase, params = context.phase, context.phase.params.exploration
    if phase.primary is None or phase.primary.signal not in phase.found_at_s:
        return True
    binds = forecast.spare_s < params.binding_share * context.objective.allowance * context.elapsed_s
    unseen_s = phase.age_s - phase.found_at_s[phase.primary.signal]
    return unseen_s > max(params.stale_s, params.stale_share[0 if binds else 1] * phase.age_s)


def _probe_through_noise(context: DecisionContext, noise: float) -> int | None:
    """Small steps teach nothing about a noisy job. While it might lose no speed at all, only a low clock is tried."""
    params, posterior = context.phase.params.exploration, context.phase.time.posterior
    (min_log_ratio, max_log_ratio), (flat_slope, min_chance) = params.noise_log_ratios, params.flat
    log_ratio = min(params.noise_contrast * math.sqrt(noise), max_log_ratio)
    if log_ratio < min_log_ratio or (probe := _candidate_at(context, log_ratio)) is None:
        return None
    weights, means = posterior.predicted_weights(), posterior.likely()[1]
    slopes = means[:, : posterior.knots] @ context.candidates.time_rows[probe] / log_ratio
    std = math.sqrt(weights @ (slopes - weights @ slopes) ** 2)
    return probe if std > params.slope_std and weights @ (slopes < flat_slope) > min_chance else None


def _probe_for_gain(context: DecisionContext) -> int | None:
    """Memory utilisation that falls steeply may have a high gain, which one window at a low clock can prove."""
    phase, params, timed_s = context.phase, context.phase.params.exploration, context.phase.timed_knot_s[: len(KNOTS)]
    if not phase.gain.matters or phase.profile or phase.time.knows(ProgressSignal.STEP_TIME):
        return None
    if timed_s[1:].sum() < params.min_slowed_s:
        return None
    probe = _candidate_at(context, phase.params.mem_util.probe_log_ratio)
    if probe is None or _seconds_near(timed_s, context.candidates.log_clock_ratios[probe], params.near):
        return None
    weights, means = phase.time.posterior.predicted_weights(), phase.time.posterior.likely()[1]
    slope = (weights * phase.gain_factors()) @ means[:, : len(KNOTS)] @ timed_s / (timed_s @ KNOTS)
    return probe if slope > params.steep_slope else None


def _candidate_at(context: DecisionContext, log_ratio: float) -> int | None:
    phase, params = context.phase, context.phase.params.exploration
    log_ratios = np.where(context.candidates.log_mem_ratios == 0, context.candidates.log_clock_ratios, np.inf)
    nearest = int(np.abs(log_ratios - log_ratio).argmin())
    reached = log_ratios[nearest]
    untimed_s, timed_s = (
        _seconds_near(each, reached, params.near) for each in (phase.untimed_knot_s, phase.timed_knot_s)
    )
    return nearest if reached >= params.min_reach * log_ratio and untimed_s < params.max_untimed_s + timed_s else None


def _seconds_near(knot_s: Array, log_ratio: float, distance: float) -> float:
    return float(knot_s[: len(KNOTS)][np.abs(KNOTS - log_ratio) < distance].sum())
