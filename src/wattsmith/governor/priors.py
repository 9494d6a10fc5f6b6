"""What is believed of a job before it has been measured. The shapes come from how GPUs work, and are not fitted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wattsmith.core.observation import Activity
from wattsmith.governor.grid import KNOTS, Array
from wattsmith.progress.reading import Sign

SHAPES = 600
MIN_TRAFFIC_GAIN = 0.6  # memory utilisation goes as speed to a power; the budget allows for one this low
POWER = "power"  # the one sign of the curve of power


@dataclass(frozen=True)
class Drift:
    """One way in which a job changes by itself, at a fixed setting. Sizes are standard deviations of a logarithm."""

    at_start: float
    fades_s: float = math.inf
    per_root_s: float = 0.0


@dataclass(frozen=True)
class Sensor:
    """How one sign shows the curve."""

    drifts: tuple[Drift, ...]  # the first is its level
    noise: float  # a first guess at the scatter of one unit of it
    least_change: float  # a shift in level of this order is no new phase
    gains: Array | None = None  # for each shape: the sign goes as speed to this power
    low_gain: float = 1.0  # stands for them all where the shapes must share one figure
    bias: Array | None = None  # for each shape and knot: what the sign shows there even at full speed

    def shown(self, values: Array, rows: Array, shapes: NDArray[np.bool_] | slice = slice(None)) -> Array:
        """From the curve plus the drifts at these rows, with one value for each shape on the last axis."""
        if self.gains is not None:
            values = values * self.gains[shapes]
        return values if self.bias is None else values + rows @ self.bias[shapes].T


@dataclass(frozen=True)
class Prior:
    shapes: Array  # curves, one a row
    spread: Array  # the covariance of the true curve about its shape
    sensors: Mapping[str, Sensor]
    ages_s: float  # the curve may move by its whole spread in this time
    odds: Array | None = None  # of each shape, where they differ
    at_start: Array | None = None  # what is left of the spread, where something is known already
    hopes: Array | None = None  # a prediction's factor on the odds, which the budget never sees


def slowdown(mem_depths: Sequence[float], first: Activity) -> Prior:
    """The logarithm of step time against the depth of the achieved core clock."""
    rng = np.random.default_rng(0)
    # A job that waits on its host has one knee, where the GPU becomes the slower of the two. Others have several.
    knees = rng.uniform(0, 1.1, (2, SHAPES))
    knees[1] = np.where(rng.random(SHAPES) < 0.6, knees[0], knees[1])
    core = _stretch(KNOTS, _core_shares(rng), knees, rng)
    memory = _memory_stretch(np.array(mem_depths), first.mem_utilisation, rng)
    # Waits on the core and on memory overlap, so their costs combine to between the larger and the sum.
    overlap = rng.uniform(1, 3, (SHAPES, 1, 1))
    extra = (core[:, None, :] ** overlap + memory[:, :, None] ** overlap) ** (1 / overlap)
    along_core = 0.0013**2 * _wiggles(KNOTS, 0.08) + 0.07**2 * _bends(KNOTS, 0.15)
    shapes = np.log1p(extra).reshape(SHAPES, -1)
    spread = _on_levels(along_core, mem_depths, 0.015, 0.1)
    return Prior(shapes, spread, _speed_sensors(shapes, first.utilisation, rng), ages_s=5000)


def _speed_sensors(shapes: Array, utilisation: float | None, rng: np.random.Generator) -> dict[str, Sensor]:
    wander = Drift(0.0035, 40, 0.0035 * math.sqrt(2 / 40))  # speed wanders a little, and comes back
    warm_up = (Drift(0.04, 8), Drift(0.02, 25))  # caches, allocators, autotuning
    hinted = (Drift(1.0, per_root_s=0.0005), Drift(0.04, 12))

    def spread_over(shares: tuple[float, ...], gains: tuple[float, ...]) -> Array:
        return np.interp(rng.permutation(SHAPES) / (SHAPES - 1), shares, gains)

    # Where the host works beside the GPU, slower kernels fill the GPU's waits and cost no time.
    busy = min(max(utilisation or 0.5, 0.1), 0.9)
    beside = np.maximum(rng.uniform(-1.5, 1, (SHAPES, 1)), 0)
    absorbed = beside * np.maximum(np.resize(KNOTS, shapes.shape[1]) - shapes, 0)
    filled = -np.log(np.maximum(1 - busy * np.exp(absorbed), 0.01) / (1 - busy))
    powers = spread_over((0, 0.5, 1), (MIN_TRAFFIC_GAIN, 1, 1.9))
    counted = spread_over((0, 0.85, 1), (0.92, 1.04, 1.6))
    return {
        Sign.PACE: Sensor((Drift(1.0, per_root_s=0.0002), wander, *warm_up), 0.03, 0.01),
        Sign.COUNTERS: Sensor((Drift(1.0, per_root_s=0.0005), *warm_up), 0.04, 0.02, gains=counted),
        Sign.TRAFFIC: Sensor(hinted, 0.015, 0.03, gains=powers, low_gain=MIN_TRAFFIC_GAIN),
        Sign.WAITS: Sensor(hinted, 0.3, 0.1, gains=spread_over((0, 0.1, 1), (0.7, 0.95, 1.1)), bias=filled),
    }


def power_by_clock(mem_depths: Sequence[float]) -> Prior:
    """The logarithm of power against the depth of the core clock: steep while the voltage falls, then gentler."""
    shape = -1.45 * KNOTS + 0.4 * KNOTS**2
    shapes = shape[None, :] - 0.2 * np.array(mem_depths)[:, None]
    return _power(shapes, _on_levels(0.5**2 * _bends(KNOTS, 0.3), mem_depths, 0.15, 0.05))


def power_by_limit(mem_depths: Sequence[float], headroom: float) -> Prior:
    """The same against the depth of the power limit, which meets the mean power at a depth of `headroom`."""
    shape = -limit_bite(KNOTS, headroom)
    shapes = shape[None, :] - 0.2 * np.array(mem_depths)[:, None]
    return _power(shapes, _on_levels(0.25**2 * _bends(KNOTS, 0.2), mem_depths, 0.15, 0.05))


def limit_bite(depths: Array, headroom: float) -> Array:
    """How much a limit is expected to lower the logarithm of power. It trims the peaks before it reaches the mean."""
    return _knee(depths - headroom, 0.08) - _knee(np.array(-headroom), 0.08)


def _power(shapes: Array, spread: Array) -> Prior:
    drifts = (Drift(1.0, per_root_s=0.001), Drift(0.03, 20))  # a chip draws more as it warms
    return Prior(shapes.reshape(1, -1), spread, {POWER: Sensor(drifts, 0.03, 0.025)}, ages_s=20_000)


def _core_shares(rng: np.random.Generator) -> Array:
    """The share of a step that waits on the core. Jobs bound by something else, or by it alone, are both common."""
    return np.interp(
        rng.permutation(SHAPES) / (SHAPES - 1), (0, 0.22, 0.7, 0.9, 0.99, 1), (0, 0.02, 0.5, 0.95, 1, 1.15)
    )


def _memory_stretch(depths: Array, utilisation: float | None, rng: np.random.Generator) -> Array:
    # Memory utilisation hints at how much a job waits on memory, and now and then it misleads.
    busy = np.minimum(max(utilisation or 0.5, 0.02) * rng.lognormal(0, 0.5, SHAPES), 1)
    busy = np.where(rng.random(SHAPES) < 0.06, rng.uniform(0.02, 1, SHAPES), busy)
    knees = -np.log(busy) * rng.uniform(0.6, 1.1, (2, SHAPES))
    return _stretch(depths, busy * rng.random(SHAPES) ** 2, knees, rng)


def _stretch(depths: Array, share: Array, knees: Array, rng: np.random.Generator) -> Array:
    """Extra time for each shape: one share of the step follows the clock at once, and two more from their knees on."""
    rest = np.maximum(1 - share, 0)
    later = rest * rng.dirichlet((1, 1, 0.7), SHAPES).T[:2]
    softness = rng.uniform(0.02, 0.12, (SHAPES, 1))
    extra: Array = share[:, None] * np.expm1(depths)
    for part, knee in zip(later, knees, strict=True):
        past = _knee(depths - knee[:, None], softness) - _knee(-knee[:, None], softness)
        extra += part[:, None] * np.expm1(np.maximum(past, 0))
    return extra


def _knee(x: Array, softness: Array | float) -> Array:
    rounded: Array = softness * np.logaddexp(0, x / softness)
    return rounded


def _wiggles(x: Array, length: float) -> Array:
    """The covariance of a rough curve of unit size that starts at zero."""
    near: Array = np.exp(-np.abs(x[:, None] - x) / length)
    near -= np.outer(near[0], near[0])
    return near


def _bends(x: Array, length: float) -> Array:
    """The covariance of a curve that starts at zero, and whose slope is of unit size and changes over `length`."""
    middles = (x[1:] + x[:-1]) / 2
    integral = np.tril(np.ones((len(x), len(x) - 1)), -1) * np.diff(x)
    covariance: Array = integral @ np.exp(-np.abs(middles[:, None] - middles) / length) @ integral.T
    return covariance


def _on_levels(along_core: Array, mem_depths: Sequence[float], per_depth: float, own_share: float) -> Array:
    """Every memory level shares the core's curve, and departs from it the more the lower it lies."""
    apart = np.minimum.outer(mem_depths, mem_depths)
    departure = per_depth**2 * np.ones_like(along_core) + own_share * along_core
    spread: Array = np.kron(np.ones_like(apart), along_core) + np.kron(apart, departure)
    return spread
