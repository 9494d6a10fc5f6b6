"""How noisy a workload's rows are, and the curve that lies under them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wattsmith.core.sweep import Point

Array = NDArray[np.float64]

ROUNDING = 1e-9
NO_WEIGHT = 1e-4
HIDDEN = 4  # the most by which noise is taken to exceed what shows of it: a steep curve stays in order under much
DOUBTERS = 6  # a claim of more noise than the roughness shows is weighed against this many degrees of freedom
REACH = 2.0  # the distance over which a curve is smooth, in spans of a knob
CORNERS = 0.02  # the share of a curve that is not smooth at all
MAX_STRAYS, ROWS_A_STRAY = 3, 6
STRAY_FROM, STRAY_FACTOR = 0.01, 4  # the roughness that is worth explaining, and how far strays must bring it down
SIGNAL_TO_NOISE = np.geomspace(2, 1e4, 26)


@dataclass(frozen=True)
class Curve:
    """The logarithm of one figure at each row, less that at the default."""

    measured: Array
    smoothed: Array
    doubt: Array  # the standard error of `smoothed`
    noise: float  # the standard deviation of one trial


def places(points: Sequence[Point]) -> Array:
    """A row for each point and a column for each knob that varies, from 0 at its lowest to 1 at its highest."""
    columns = []
    for knob in ("core_mhz", "mem_mhz", "power_limit_w"):
        asked = [getattr(point.setting, knob) for point in points]
        if len(set(asked)) > 1:
            # A knob left as found is at its top, or an unknown way above the highest that was asked for.
            seen = [getattr(point.place, knob) for point in points]
            top = max(filter(None, seen)) * (1.001 if all(seen) else 1.05)
            logs = np.log([value or top for value in asked])
            columns.append((logs - logs.min()) / np.ptp(logs))
    return np.array(columns).reshape(len(columns), len(points)).T


def roughness(at: Array, log_time: Array, log_energy: Array) -> float:
    """The size of a curve's disorder, as a standard deviation of one row. It is 0 for a clean curve, however bent.

    On a clean curve, as a knob falls, time does not fall, power does not rise, and energy has one valley.
    """
    steps = at[:, None] - at[None]
    above = (steps >= 0).all(axis=2)
    log_power, rise = log_energy - log_time, log_energy[None] - log_energy[:, None]
    sizes = [(log_time[:, None] - log_time[None])[above], (log_power[None] - log_power[:, None])[above]]
    one_apart = above & ((steps > 0).sum(axis=2) == 1)
    for knob in range(at.shape[1]):
        rises = np.where(one_apart & (steps[:, :, knob] > 0), rise, 0)
        sizes.append(np.minimum(rises.max(axis=0), (-rises).max(axis=1)))  # above a row on each side
    faults = np.concatenate(sizes)
    faults = faults[faults > ROUNDING]
    return math.sqrt(np.mean(faults**2) / 2) if faults.size else 0.0


def strays(at: Array, log_time: Array, log_energy: Array, default: int) -> NDArray[np.bool_]:
    """The few rows, if any, that make nearly all the roughness. Left in, they would cast doubt on all the others."""
    rough, astray = roughness(at, log_time, log_energy), np.zeros(len(at), bool)
    for _ in range(min(MAX_STRAYS, len(at) // ROWS_A_STRAY) if rough > STRAY_FROM else 0):
        smoother = Smoother(at, np.where(astray, NO_WEIGHT, 1), default)
        misses = np.array([smoother.misses(logs, rough) for logs in (log_time, log_energy)])
        worst = np.where(astray, 0, np.abs(misses).max(axis=0)).argmax()
        if worst == default:
            break
        astray[worst] = True
        if roughness(at[~astray], log_time[~astray], log_energy[~astray]) < rough / STRAY_FACTOR:
            return astray
    return np.zeros(len(at), bool)


class Smoother:
    """A Gaussian process over the settings, with the noise and the amplitude that make the rows most likely.

    The kernel is Matérn 3/2 with a little of Matérn 1/2, for the corner where a job stops waiting for memory.
    """

    def __init__(self, at: Array, counts: Array, default: int) -> None:
        distance = np.linalg.norm(at[:, None] - at[None], axis=2) * math.sqrt(3) / REACH
        self._roots, self._counts, self._default = np.sqrt(counts), counts, default
        kernel = (1 + CORNERS + distance) * np.exp(-distance)
        spectrum, self._basis = np.linalg.eigh(kernel * np.outer(self._roots, self._roots))
        self._spectrum = np.maximum(spectrum, 1e-12)

    def misses(self, logs: Array, shown: float) -> Array:
        """How far each row lies from the curve."""
        curve = self.curve(logs, shown)
        apart = curve.measured - curve.smoothed
        return apart - float(np.median(apart))

    def curve(self, logs: Array, shown: float, freedom: int = 0) -> Curve:
        """`shown` is the noise that can be seen: in repeats with so many degrees of freedom, or else as roughness."""
        measured = logs - logs[self._default]
        if shown < ROUNDING:
            return Curve(measured, measured, np.zeros_like(logs), 0.0)
        parts = self._basis.T @ (self._roots * (logs - np.average(logs, weights=self._counts)))
        scales = np.geomspace(1 / 16, HIDDEN, 19)[:, None]  # of the noise over what is shown
        variances = 1 + SIGNAL_TO_NOISE[:, None] ** 2 * self._spectrum  # of the parts, over that of the noise
        # Twice the negative log-likelihood, by scale and signal. Roughness may be real shape, so it only caps.
        misfit = len(logs) * 2 * np.log(scales) + np.log(variances).sum(axis=1)
        misfit += (parts**2 / variances).sum(axis=1) / (shown * scales) ** 2
        excess = scales if freedom else np.maximum(scales, 1)
        misfit += (freedom or DOUBTERS) * (2 * np.log(excess) + excess**-2)
        scale, signal = np.unravel_index(misfit.argmin(), misfit.shape)
        noise, kept = shown * scales[scale].item(), 1 - 1 / variances[signal]
        rows = self._basis / self._roots[:, None]
        against_default = rows - rows[self._default]
        smoothed, doubt = against_default @ (kept * parts), noise * np.sqrt(against_default**2 @ kept)
        return Curve(measured, smoothed, doubt, shown if freedom else max(noise, shown))
