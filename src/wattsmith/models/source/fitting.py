"""Fit the default method. Kernels are few and features say little, so each weight has a prior from the physics."""

from itertools import product
from statistics import NormalDist

import numpy as np

from wattsmith.core.arrays import Array, Indices
from wattsmith.models.curves.grid import MEMORY, CurveGrid
from wattsmith.models.curves.power_law import least_absolute
from wattsmith.models.source.balance import RANKS, Balance, LinearFit, times_at
from wattsmith.models.source.examples import KernelExamples
from wattsmith.models.source.terms import terms

BY_BALANCE, BY_BALANCE_SD = 0.5, 0.25  # ranks gained for e times the work a word of traffic: the roofline prior
# The variance that the classes' shares may explain, with its prior chance. Among few kernels they explain by luck.
EXPLAINED = {0.0: 0.8, 0.1: 0.1, 0.3: 0.07, 1.0: 0.03}
UNEXPLAINED = (0.03, 0.1, 0.25, 0.5, 1.0)
PROGRAM_CORRELATION = 0.5  # the share of that which variants of one program have in common
NEAR = 0.4  # how far in rank the kernels lie that make a curve


def fit(kernels: KernelExamples) -> Balance:
    swept = kernels.swept
    values = np.array([terms(features, kernels.names) for features in kernels.features])
    time, power = np.hsplit(swept.curves(), 2)
    ranks = _ranks(swept.grid, time)
    logs = np.log(kernels.powers_w)
    scale = np.array([np.median(logs), max(logs.std(), 0.05)])
    levels = (logs - scale[0]) / scale[1]

    times = np.array([_middle(time, np.exp(-(((ranks - rank) / NEAR) ** 2) / 2)) for rank in RANKS])
    powers = _powers(time, power, levels)
    off = np.hstack([time - times_at(times, ranks), power - powers[0] - powers[1] * time - np.outer(levels, powers[2])])
    level = _line(values, levels, swept.programs, {0: (0, 0.05)})
    slopes = level.weights[:-1]
    return Balance(
        _line(values, ranks, swept.programs, {0: (BY_BALANCE, BY_BALANCE_SD)}),
        _line(np.c_[values, levels], ranks, swept.programs, {0: (BY_BALANCE, BY_BALANCE_SD), -1: (0, 0.3)}),
        # A few kernels that leave the GPU idle would drag a mean down.
        LinearFit(np.append(slopes, np.median(levels - values @ slopes)), level.sd),
        scale,
        times,
        powers,
        1.25 * np.abs(off).mean(axis=0) + 0.002,
    )


def _ranks(grid: CurveGrid, time: Array) -> Array:
    """Normal scores along the main way in which times differ. They rise towards the kernels that the core bounds."""
    apart = np.clip(time - np.median(time, axis=0), -1, 1)
    direction = np.linalg.svd(apart, full_matrices=False)[2][0]
    lean = grid.depths.sum(axis=1) - 2 * grid.depths[:, MEMORY]
    scores = apart @ (direction if direction @ lean >= 0 else -direction)
    below = ((scores[:, None] > scores).sum(axis=1) + (scores[:, None] >= scores).sum(axis=1)) / 2
    return np.array([NormalDist().inv_cdf(share) for share in below / len(scores)])


def _middle(curves: Array, weights: Array) -> Array:
    """The weighted mean of the middle half at each setting, which one odd kernel does not move."""
    order = np.argsort(curves, axis=0)
    above = np.cumsum(weights[order], axis=0) / weights.sum()
    within = np.diff(np.clip(above, 0.25, 0.75), axis=0, prepend=0.25)
    return np.asarray((np.take_along_axis(curves, order, 0) * within).sum(axis=0) / 0.5)


def _powers(time: Array, power: Array, levels: Array) -> Array:
    """By least absolute error, for each setting."""
    usual = time.mean(axis=0)
    design = np.stack(np.broadcast_arrays(1, time - usual, levels[:, None]), axis=-1)
    found = least_absolute(design, power, np.diag([1e-9, 0.2, 20]), 0.02)
    return np.array([found[:, 0] - found[:, 1] * usual, found[:, 1], found[:, 2]])


def _line(values: Array, target: Array, programs: Indices, expected: dict[int, tuple[float, float]]) -> LinearFit:
    """Bayesian regression, averaged over how much may be explained. `expected` has some weights' means and sds."""
    centre = values.mean(axis=0)
    design = np.c_[values - centre, np.ones(len(values))]
    means, fixed, shares = np.zeros(design.shape[1]), np.eye(design.shape[1])[-1], np.append(np.ones(len(centre)), 0)
    for at, (mean, sd) in expected.items():
        means[at % len(centre)], fixed[at % len(centre)], shares[at % len(centre)] = mean, sd**2, 0
    shares /= max((design**2 @ shares).mean(), 0.01)
    noise = np.where(programs[:, None] == programs, PROGRAM_CORRELATION, 0) + (1 - PROGRAM_CORRELATION) * np.eye(
        len(target)
    )
    whitener = np.linalg.inv(np.linalg.cholesky(noise))
    x, y = whitener @ design, whitener @ (target - design @ means)

    evidence, found = [], []
    for (explained, chance), unexplained in product(EXPLAINED.items(), UNEXPLAINED):
        sds = np.sqrt(fixed + explained * shares)
        scaled = x * sds
        precision = scaled.T @ scaled / unexplained + np.eye(len(sds))
        steps = np.linalg.solve(precision, scaled.T @ y / unexplained)
        misfit = y @ (y - scaled @ steps) / unexplained
        evidence.append(np.log(chance) - (misfit + np.linalg.slogdet(precision)[1] + len(y) * np.log(unexplained)) / 2)
        found.append(np.append(means + sds * steps, unexplained))
    *weights, intercept, variance = np.average(found, axis=0, weights=np.exp(np.array(evidence) - max(evidence)))
    return LinearFit(np.append(weights, intercept - centre @ weights), float(np.sqrt(variance)))
