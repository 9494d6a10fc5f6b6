"""Draws from the posterior of time and power at each setting, given the trials so far.

The prior is a mixture of Bayesian linear models. Each has a mean curve, sampled from a rough model of how GPUs work and
not fitted, plus basis functions with Gaussian weights. Curves are logarithms of a ratio to the settings as found. A
`*_drop` is the logarithm of the factor by which a clock or a limit is lowered.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wattsmith.core.setting import Setting, SupportedSettings
from wattsmith.core.trial import SweepTrial

Array = NDArray[np.float64]

MEAN_CURVES, DRAWS = 1500, 400
KNOTS = np.linspace(0, 1.2, 41)[:-1]
POWER_EXPONENT = 1.3  # power falls faster than the clock, because the voltage falls too
PRIOR_TIME_NOISE = 0.002  # of one trial's time, until repeats give an estimate
POWER_NOISE = 0.006


@dataclass(frozen=True)
class Draws:
    """A row for each draw and a column for each setting, against the settings as found."""

    log_time: Array
    log_power: Array


def draw(
    settings: Sequence[Setting], trials: Sequence[SweepTrial], found: SweepTrial, supported: SupportedSettings
) -> Draws:
    """`settings` holds those of all the trials, and begins with the one as found."""
    rng = np.random.default_rng(0)
    found_w = supported.power_limit_w[0] if supported.power_limit_w else found.power_w
    core_mhz = found.achieved.core_mhz or max(supported.core_mhz, default=None)
    mem_mhz = found.achieved.mem_mhz or max(supported.mem_mhz, default=None)
    clock_drop = _log_drop(core_mhz, [setting.core_mhz for setting in settings])
    mem_drop = _log_drop(mem_mhz, [setting.mem_mhz for setting in settings])
    limit_drop = _log_drop(found_w, [setting.power_limit_w for setting in settings])
    # A limit lowers the core clock. From which limit on, and by how much, differs from job to job.
    headroom, size, by_limit = math.log(found_w / found.power_w), (MEAN_CURVES, 1), limit_drop > 0
    power_drops = _power_drop(limit_drop, headroom - rng.uniform(-0.05, 0.4, size), rng.uniform(0.02, 0.15, size))
    drops = clock_drop + power_drops * rng.uniform(0.5, 1.8, size) / POWER_EXPONENT
    drop = clock_drop + (0.3 * limit_drop + 0.7 * _power_drop(limit_drop, headroom - 0.15, 0.1)) / POWER_EXPONENT
    column = {setting: at for at, setting in enumerate(settings)}
    seen = np.array([column[trial.setting] for trial in trials])
    times, powers = np.log([(trial.time_s / found.time_s, trial.power_w / found.power_w) for trial in trials]).T

    time_means = _time_means(drops, mem_drop, found.counters.get("mem_copy_utilization"), rng)
    time_basis = _basis(drop, mem_drop, by_limit, slope_walk=0.1, level_walk=0.015, memory=0.03)
    log_time = _posterior(time_means, time_basis, seen, times, _time_noise(trials), rng)
    power_mean = -POWER_EXPONENT * 0.8 * -np.expm1(-drop / 0.8) - 0.2 * mem_drop
    power_basis = _basis(drop, mem_drop, by_limit, slope_walk=0.4, level_walk=0.02, memory=0.15)
    log_power = _posterior(power_mean[None, :], power_basis, seen, powers, POWER_NOISE, rng)
    return Draws(log_time, log_power)


def _time_noise(trials: Sequence[SweepTrial]) -> float:
    """The standard deviation of the logarithm of one trial's time, pooled over the settings."""
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.setting].append(math.log(trial.time_s))
    squares = sum(float(np.var(group)) * len(group) for group in groups.values())
    return math.sqrt((squares + PRIOR_TIME_NOISE**2) / (len(trials) - len(groups) + 1))


def _log_drop(top: float | None, values: Sequence[float | None]) -> Array:
    return np.log([max(top / value, 1.0) if top and value else 1.0 for value in values])


def _power_drop(limit_drop: Array, headroom: Array | float, softness: Array | float) -> Array:
    """How far a limit lowers the logarithm of power. It clips a job's peaks long before it reaches the mean."""
    return _softplus(limit_drop - headroom, softness) - _softplus(np.asarray(-headroom), softness)


def _time_means(drop: Array, mem_drop: Array, mem_pct: float | None, rng: np.random.Generator) -> Array:
    """Part of a step slows with a clock at once. The rest slows past a knee, where that clock is the bottleneck."""

    def extra(drops: Array, share: Array, knee: Array) -> Array:
        softness = rng.uniform(0.01, 0.15, size)
        past = _softplus(drops - knee, softness) - _softplus(-knee, softness)
        added: Array = share * np.expm1(drops) + (1 - share) * rng.uniform(0.2, 1.2, size) * np.expm1(past)
        return np.maximum(added, 0)

    size = (MEAN_CURVES, 1)
    core = extra(drop, np.clip(rng.uniform(-0.1, 1.05, size), 0, 1) ** 2, rng.uniform(0, 1.1, size))
    # Memory utilisation hints at how much a job waits on memory, and now and then it misleads.
    anything = rng.uniform(0.02, 1, size)
    busy = anything if mem_pct is None else max(mem_pct / 100, 0.02) * rng.lognormal(0, 0.5, size)
    busy = np.minimum(np.where(rng.random(size) < 0.1, anything, busy), 1)
    memory = extra(mem_drop, busy * rng.random(size) ** 2, -np.log(busy))
    overlap = rng.uniform(1, 3, size)  # the two waits cost between the larger and their sum
    means: Array = np.log1p((core**overlap + memory**overlap) ** (1 / overlap))
    return means


def _basis(
    drop: Array, mem_drop: Array, by_limit: NDArray[np.bool_], slope_walk: float, level_walk: float, memory: float
) -> Array:
    """Functions with standard normal weights: a random walk in slope, and one in level.

    Power limits and each memory clock get a copy of their own too, so that their curves may differ.
    """
    spacing = KNOTS[1]
    past = np.maximum(drop[:, None] - KNOTS, 0)
    slopes = slope_walk * past * np.where(KNOTS == 0, 1, math.sqrt(spacing / 0.2))
    along = np.hstack([slopes, level_walk * np.minimum(past, spacing) / math.sqrt(spacing)])
    columns = [np.ones((len(drop), 1)), along, memory * mem_drop[:, None]]
    if by_limit.any() and not by_limit[drop > 0].all():
        columns.append(np.where(by_limit[:, None], along, 0))
    levels = np.unique(mem_drop)
    for level, gap in zip(levels[1:], np.diff(levels), strict=True):
        own = np.hstack([0.7 * along, np.full((len(drop), 1), 0.4 * memory)])
        columns.append(np.where((mem_drop >= level)[:, None], math.sqrt(gap) * own, 0))
    return np.hstack(columns)


def _posterior(
    means: Array, basis: Array, seen: NDArray[np.intp], values: Array, noise_std: float, rng: np.random.Generator
) -> Array:
    """Sample mean curves by marginal likelihood, then condition a prior draw on the trials by Matheron's rule."""
    inverse = np.linalg.inv(basis[seen] @ basis[seen].T + noise_std**2 * np.eye(len(seen)))
    residuals = values - means[:, seen]
    squared_distance = np.sum(residuals @ inverse * residuals, axis=1)
    # Student's t with 4 degrees of freedom: a job unlike every curve widens the posterior, and picks no single one.
    weights = ((4 + squared_distance.min()) / (4 + squared_distance)) ** ((4 + len(seen)) / 2)
    picked = rng.choice(len(means), DRAWS, p=weights / weights.sum())
    scale = np.sqrt(np.maximum((4 + squared_distance[picked, None]) / (4 + len(seen)), 1))
    curves = means[picked] + scale * rng.standard_normal((DRAWS, basis.shape[1])) @ basis.T
    unexplained = values - curves[:, seen] - scale * noise_std * rng.standard_normal((DRAWS, len(seen)))
    curves += unexplained @ inverse @ basis[seen] @ basis.T
    relative: Array = curves - curves[:, :1]
    return relative


def _softplus(x: Array, softness: Array | float) -> Array:
    rounded: Array = softness * np.logaddexp(0, x / softness)
    return rounded
