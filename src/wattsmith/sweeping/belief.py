"""What time and power could be at each setting, given the trials so far.

A curve is one of many plausible shapes, plus a Gaussian departure from it. The shapes come from how GPUs work, and are
not fitted. *Depth* is the logarithm of how far a clock is turned down, and curves are logarithms of a ratio.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wattsmith.core.setting import Setting, SupportedSettings
from wattsmith.core.trial import Trial

Array = NDArray[np.float64]

SHAPES, DRAWS = 1500, 400
KNOTS = np.linspace(0, 1.2, 41)[:-1]
POWER_PER_DEPTH = 1.3  # power falls faster than the clock, because the voltage falls too
USUAL_NOISE = 0.002  # of one trial's time, until repeats tell
POWER_NOISE = 0.006


@dataclass(frozen=True)
class Draws:
    """A row for each draw and a column for each setting, against the settings as found."""

    log_time: Array
    log_power: Array


def draw(settings: Sequence[Setting], trials: Sequence[Trial], found: Trial, supported: SupportedSettings) -> Draws:
    """`settings` holds those of all the trials, and begins with the one as found."""
    rng = np.random.default_rng(0)
    found_w = supported.power_limit_w[0] if supported.power_limit_w else found.power_w
    core_mhz = found.achieved.core_mhz or max(supported.core_mhz, default=None)
    mem_mhz = found.achieved.mem_mhz or max(supported.mem_mhz, default=None)
    clock_depth = _turned_down(core_mhz, [setting.core_mhz for setting in settings])
    mem_depth = _turned_down(mem_mhz, [setting.mem_mhz for setting in settings])
    limit_depth = _turned_down(found_w, [setting.power_limit_w for setting in settings])
    # A limit acts through the core clock, but where it begins to, and how hard, differs from job to job.
    headroom, size, by_limit = math.log(found_w / found.power_w), (SHAPES, 1), limit_depth > 0
    bites = _bite(limit_depth, headroom - rng.uniform(-0.05, 0.4, size), rng.uniform(0.02, 0.15, size))
    depths = clock_depth + bites * rng.uniform(0.5, 1.8, size) / POWER_PER_DEPTH
    depth = clock_depth + (0.3 * limit_depth + 0.7 * _bite(limit_depth, headroom - 0.15, 0.1)) / POWER_PER_DEPTH
    column = {setting: at for at, setting in enumerate(settings)}
    seen = np.array([column[trial.setting] for trial in trials])
    times, powers = np.log([(trial.time_s / found.time_s, trial.power_w / found.power_w) for trial in trials]).T

    time_shapes = _time_shapes(depths, mem_depth, found.counters.get("mem_copy_utilization"), rng)
    time_basis = _basis(depth, mem_depth, by_limit, bend=0.1, wiggle=0.015, memory=0.03)
    log_time = _posterior(time_shapes, time_basis, seen, times, noise(trials), rng)
    power_shape = -POWER_PER_DEPTH * 0.8 * -np.expm1(-depth / 0.8) - 0.2 * mem_depth
    power_basis = _basis(depth, mem_depth, by_limit, bend=0.4, wiggle=0.02, memory=0.15)
    log_power = _posterior(power_shape[None, :], power_basis, seen, powers, POWER_NOISE, rng)
    return Draws(log_time, log_power)


def noise(trials: Sequence[Trial]) -> float:
    """The scatter of the logarithm of one trial's time, pooled over the settings."""
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.setting].append(math.log(trial.time_s))
    squares = sum(float(np.var(group)) * len(group) for group in groups.values())
    return math.sqrt((squares + USUAL_NOISE**2) / (len(trials) - len(groups) + 1))


def _turned_down(top: float | None, values: Sequence[float | None]) -> Array:
    return np.log([max(top / value, 1.0) if top and value else 1.0 for value in values])


def _bite(limit_depth: Array, headroom: Array | float, softness: Array | float) -> Array:
    """How far a limit lowers the logarithm of power. It trims a job's peaks long before it reaches the mean."""
    return _knee(limit_depth - headroom, softness) - _knee(np.asarray(-headroom), softness)


def _time_shapes(depth: Array, mem_depth: Array, mem_pct: float | None, rng: np.random.Generator) -> Array:
    """One share of a step follows a clock at once, and the rest from a knee on, where that clock becomes the limit."""

    def extra(depths: Array, share: Array, knee: Array) -> Array:
        softness = rng.uniform(0.01, 0.15, size)
        past = _knee(depths - knee, softness) - _knee(-knee, softness)
        stretch: Array = share * np.expm1(depths) + (1 - share) * rng.uniform(0.2, 1.2, size) * np.expm1(past)
        return np.maximum(stretch, 0)

    size = (SHAPES, 1)
    core = extra(depth, np.clip(rng.uniform(-0.1, 1.05, size), 0, 1) ** 2, rng.uniform(0, 1.1, size))
    # Memory utilisation hints at how much a job waits on memory, and now and then it misleads.
    anything = rng.uniform(0.02, 1, size)
    busy = anything if mem_pct is None else max(mem_pct / 100, 0.02) * rng.lognormal(0, 0.5, size)
    busy = np.minimum(np.where(rng.random(size) < 0.1, anything, busy), 1)
    memory = extra(mem_depth, busy * rng.random(size) ** 2, -np.log(busy))
    overlap = rng.uniform(1, 3, size)  # the two waits cost between the larger and their sum
    shapes: Array = np.log1p((core**overlap + memory**overlap) ** (1 / overlap))
    return shapes


def _basis(
    depth: Array, mem_depth: Array, by_limit: NDArray[np.bool_], bend: float, wiggle: float, memory: float
) -> Array:
    """Departures, each of unit size: a slope that wanders, small wiggles, and each line's own share of both."""
    spacing = KNOTS[1]
    past = np.maximum(depth[:, None] - KNOTS, 0)
    bends = bend * past * np.where(KNOTS == 0, 1, math.sqrt(spacing / 0.2))
    along = np.hstack([bends, wiggle * np.minimum(past, spacing) / math.sqrt(spacing)])
    columns = [np.ones((len(depth), 1)), along, memory * mem_depth[:, None]]
    if by_limit.any() and not by_limit[depth > 0].all():
        columns.append(along * by_limit[:, None])
    levels = np.unique(mem_depth)
    for level, gap in zip(levels[1:], np.diff(levels), strict=True):
        own = np.hstack([0.7 * along, np.full((len(depth), 1), 0.4 * memory)])
        columns.append(math.sqrt(gap) * own * (mem_depth >= level)[:, None])
    return np.hstack(columns)


def _posterior(
    shapes: Array, basis: Array, seen: NDArray[np.intp], values: Array, scatter: float, rng: np.random.Generator
) -> Array:
    """Pick shapes by how well they explain the trials, then move a draw from the prior onto the trials."""
    inverse = np.linalg.inv(basis[seen] @ basis[seen].T + scatter**2 * np.eye(len(seen)))
    misses = values - shapes[:, seen]
    surprise = np.sum(misses @ inverse * misses, axis=1)
    # Heavy tails: a job unlike every shape should widen the doubt, and not crown the least bad one.
    odds = ((4 + surprise.min()) / (4 + surprise)) ** ((4 + len(seen)) / 2)
    picked = rng.choice(len(shapes), DRAWS, p=odds / odds.sum())
    spread = np.sqrt(np.maximum((4 + surprise[picked, None]) / (4 + len(seen)), 1))
    curves = shapes[picked] + spread * rng.standard_normal((DRAWS, basis.shape[1])) @ basis.T
    left = values - curves[:, seen] - spread * scatter * rng.standard_normal((DRAWS, len(seen)))
    curves += left @ inverse @ basis[seen] @ basis.T
    relative: Array = curves - curves[:, :1]
    return relative


def _knee(x: Array, softness: Array | float) -> Array:
    rounded: Array = softness * np.logaddexp(0, x / softness)
    return rounded
