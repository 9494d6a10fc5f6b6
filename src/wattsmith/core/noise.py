"""How noisy a workload's rows are, and the curve that lies under them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wattsmith.core.arrays import Array, Mask
from wattsmith.core.sweep import SweepPoint

ROUNDING = 1e-9
NO_WEIGHT = 1e-4
MAX_NOISE_RATIO = 4  # the largest ratio of noise to roughness. A steep curve stays monotonic under much noise
PRIOR_FREEDOM = 6  # the degrees of freedom of the prior that the noise is no more than the roughness shows
LENGTH_SCALE = 2.0  # the distance over which a curve is smooth, in spans of a knob
CORNERS = 0.02  # the share of a curve that is not smooth at all
MAX_OUTLIERS, ROWS_PER_OUTLIER = 3, 6
MIN_ROUGHNESS, OUTLIER_FACTOR = 0.01, 4  # the roughness that is worth explaining, and how far outliers must explain it
SIGNAL_TO_NOISE = np.geomspace(2, 1e4, 26)


@dataclass(frozen=True)
class SmoothedCurve:
    """The logarithm of one figure at each row, less that at the default."""

    measured: Array
    smoothed: Array
    standard_error: Array  # the standard error of `smoothed`
    noise: float  # the standard deviation of one trial


def coordinates(points: Sequence[SweepPoint]) -> Array:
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
    """How far rows break the expected order, as a standard deviation of one row. It is 0 for a clean curve.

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


def outliers(at: Array, log_time: Array, log_energy: Array, default: int) -> Mask:
    """The few rows, if any, that make nearly all the roughness. Left in, they would widen every interval."""
    rough, is_outlier = roughness(at, log_time, log_energy), np.zeros(len(at), bool)
    for _ in range(min(MAX_OUTLIERS, len(at) // ROWS_PER_OUTLIER) if rough > MIN_ROUGHNESS else 0):
        smoother = Smoother(at, np.where(is_outlier, NO_WEIGHT, 1), default)
        residuals = np.array([smoother.residuals(logs, rough) for logs in (log_time, log_energy)])
        worst = np.where(is_outlier, 0, np.abs(residuals).max(axis=0)).argmax()
        if worst == default:
            break
        is_outlier[worst] = True
        if roughness(at[~is_outlier], log_time[~is_outlier], log_energy[~is_outlier]) < rough / OUTLIER_FACTOR:
            return is_outlier
    return np.zeros(len(at), bool)


class Smoother:
    """A Gaussian process over the settings, with the noise and the amplitude that make the rows most likely.

    The kernel is Matérn 3/2 with a little of Matérn 1/2, for the corner where a job stops waiting for memory.
    """

    def __init__(self, at: Array, counts: Array, default: int) -> None:
        distance = np.linalg.norm(at[:, None] - at[None], axis=2) * math.sqrt(3) / LENGTH_SCALE
        self._roots, self._counts, self._default = np.sqrt(counts), counts, default
        kernel = (1 + CORNERS + distance) * np.exp(-distance)
        spectrum, self._basis = np.linalg.eigh(kernel * np.outer(self._roots, self._roots))
        self._spectrum = np.maximum(spectrum, 1e-12)

    def residuals(self, logs: Array, seen_noise: float) -> Array:
        """How far each row lies from the curve."""
        curve = self.curve(logs, seen_noise)
        apart = curve.measured - curve.smoothed
        return apart - float(np.median(apart))

    def curve(self, logs: Array, seen_noise: float, freedom: int = 0) -> SmoothedCurve:
        """`seen_noise` is from repeats with `freedom` degrees of freedom, or else is the roughness."""
        measured = logs - logs[self._default]
        if seen_noise < ROUNDING:
            return SmoothedCurve(measured, measured, np.zeros_like(logs), 0.0)
        parts = self._basis.T @ (self._roots * (logs - np.average(logs, weights=self._counts)))
        scales = np.geomspace(1 / 16, MAX_NOISE_RATIO, 19)[:, None]  # of the noise over what is shown
        variances = 1 + SIGNAL_TO_NOISE[:, None] ** 2 * self._spectrum  # of the parts, over that of the noise
        # Twice the negative log-likelihood, by scale and signal. Roughness may be real shape, so it only caps.
        misfit = len(logs) * 2 * np.log(scales) + np.log(variances).sum(axis=1)
        misfit += (parts**2 / variances).sum(axis=1) / (seen_noise * scales) ** 2
        excess = scales if freedom else np.maximum(scales, 1)
        misfit += (freedom or PRIOR_FREEDOM) * (2 * np.log(excess) + excess**-2)
        scale, signal = np.unravel_index(misfit.argmin(), misfit.shape)
        noise, kept = seen_noise * scales[scale].item(), 1 - 1 / variances[signal]
        rows = self._basis / self._roots[:, None]
        against_default = rows - rows[self._default]
        smoothed, standard_error = against_default @ (kept * parts), noise * np.sqrt(against_default**2 @ kept)
        return SmoothedCurve(measured, smoothed, standard_error, seen_noise if freedom else max(noise, seen_noise))
