"""Find the period of a job's iterations in its power and utilisation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Series:
    time_s: NDArray[np.float64]
    values: NDArray[np.float64]


@dataclass(frozen=True)
class Detection:
    period_s: float | None
    confidence: float
    reason: str | None
    from_s: float
    to_s: float


@dataclass(frozen=True)
class Folded:
    time_s: NDArray[np.float64]
    power_w: NDArray[np.float64]
    low_w: NDArray[np.float64]
    high_w: NDArray[np.float64]
    iterations: int
    energy_j: float


def detect(power: Series, utilisation: Series | None = None, mem_utilisation: Series | None = None) -> Detection:
    if len(power.time_s) < 16 or power.time_s[-1] <= power.time_s[0]:
        return Detection(None, 0.0, "the trace is too short", 0.0, 0.0)
    start, end = float(power.time_s[0]), float(power.time_s[-1])
    count = min(len(power.time_s), 32768)
    x = np.interp(np.linspace(start, end, count), power.time_s, power.values)
    if np.ptp(x) == 0:
        return Detection(None, 0.0, "the power never changes", start, end)
    match = np.fft.irfft(np.abs(np.fft.rfft(x - x.mean(), 2 * count)) ** 2)[: count // 3]
    match /= match[0]
    for lag in np.flatnonzero((match[1:-1] > match[:-2]) & (match[1:-1] >= match[2:])) + 1:
        if match[lag] > 0.55 and match[:lag].min() < 0:
            before, at, after = match[lag - 1 : lag + 2]
            exact = lag + (before - after) / (2 * (before - 2 * at + after))
            return Detection(float(exact * (end - start) / (count - 1)), float(at), None, start, end)
    return Detection(None, 0.0, "nothing repeats", start, end)


def fold(power: Series, found: Detection, bins: int = 100) -> Folded:
    count = int((found.to_s - found.from_s) / found.period_s) if found.period_s else 0
    if not count or not found.period_s:
        return Folded(np.empty(0), np.empty(0), np.empty(0), np.empty(0), 0, 0.0)
    time_s = (np.arange(bins) + 0.5) * found.period_s / bins
    rows = np.interp(found.from_s + np.arange(count)[:, None] * found.period_s + time_s, power.time_s, power.values)
    low, middle, high = np.percentile(rows, [10, 50, 90], axis=0)
    return Folded(time_s, middle, low, high, count, float(rows.mean() * found.period_s))
