"""A sensor's readings, how often they are really new, and their values on an even grid."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SLOWEST_REFRESH_S = 1.0  # NVML documents nothing slower; a value that holds longer is a steady load
COMMON_REFRESH_S = 0.09  # just under the usual 100 ms
MIN_LEVELS = 5  # with fewer distinct values, changes mark the load's edges and not the sensor's refresh
MAX_SAMPLES = 200_000  # above this, samples are averaged by count, which is several times cheaper


@dataclass(frozen=True)
class Series:
    """Sorted by time and finite. It may hold repeated values, duplicate stamps and gaps."""

    time_s: Floats
    values: Floats

    def between(self, from_s: float, to_s: float) -> "Series":
        first, last = self.time_s.searchsorted(from_s), self.time_s.searchsorted(to_s, "right")
        return Series(self.time_s[first:last], self.values[first:last])


def quantile(values: Floats, share: float) -> Floats:
    """The nearest rank along the last axis. NumPy's own costs ten times as much on small arrays."""
    rank = round(share * (values.shape[-1] - 1))
    return np.partition(values, rank, axis=-1)[..., rank]


def spread(time_s: Floats) -> Floats:
    """Share each tick of a coarse clock among the samples stamped with it."""
    steps = np.diff(time_s)
    if steps.all() or not steps.any():
        return time_s
    firsts = np.flatnonzero(np.concatenate(([True], steps > 0)))
    counts = np.diff(firsts, append=len(time_s))
    ticks = steps[firsts[1:] - 1]
    usual = quantile(ticks, 0.5)
    each = np.append(np.minimum(ticks, usual), usual) / counts
    return np.asarray(time_s + (np.arange(len(time_s)) - firsts.repeat(counts)) * each.repeat(counts))


def refresh_s(series: Series, assumed_s: float = 0.0) -> float:
    """The time between new readings, which is longer than the time between samples if the sensor was polled fast.

    `assumed_s` stands in when the values change too little to tell.
    """
    first = max(0, len(series.time_s) // 2 - 10_000)
    time_s, values = spread(series.time_s[first : first + 20_000]), series.values[first : first + 20_000]
    if len(time_s) < 2:
        return assumed_s
    poll_s = float(quantile(np.diff(time_s), 0.5))
    changes = np.flatnonzero(np.diff(values)) + 1
    if len(changes) < 2:
        return max(poll_s, assumed_s)
    holds_s = np.diff(time_s[changes])
    short_s = float(quantile(holds_s, 0.1))
    if len(set(values[changes[:200]].tolist())) < MIN_LEVELS or short_s > 1.2 * SLOWEST_REFRESH_S:
        return max(poll_s, min(short_s, assumed_s))
    # A refresh is seen up to one poll late, so single refreshes take two lengths, whose mean is the true one.
    single_s = holds_s[holds_s < short_s + 1.5 * poll_s]
    if not len(single_s) or (short_s if poll_s > COMMON_REFRESH_S else quantile(single_s, 0.5)) < 1.5 * poll_s:
        return poll_s
    return float(single_s.mean())


def average(series: Series, at_s: Floats, width_s: float) -> Floats:
    """The mean over `width_s` around each time. Over one refresh, that draws straight lines between readings."""
    time_s, values = series.time_s, series.values
    if len(values) > MAX_SAMPLES:
        run = len(values) // (MAX_SAMPLES // 2)
        whole = len(values) // run * run
        time_s, values = time_s[run // 2 : whole : run], np.einsum("ij->i", values[:whole].reshape(-1, run)) / run
    time_s = spread(time_s)
    ends_s = min(time_s[0], at_s.min()) - width_s, max(time_s[-1], at_s.max()) + width_s
    edges_s = np.concatenate(([ends_s[0]], (time_s[1:] + time_s[:-1]) / 2, [ends_s[1]]))
    level = values[0]
    area = np.concatenate(([0.0], np.cumsum((values - level) * np.diff(edges_s))))
    inside = np.interp(at_s + width_s / 2, edges_s, area) - np.interp(at_s - width_s / 2, edges_s, area)
    return np.asarray(level + inside / width_s)
