"""Lay a job's iterations over one another, to show the typical one."""

from dataclasses import dataclass

import numpy as np

from wattsmith.progress.period.series import Floats, Series, average, refresh_s

MAX_ITERATIONS = 600
PARTS = 4  # of a longer trace, spread over it
STRETCH = 0.15  # how much longer or shorter than usual an iteration may be
POINTS = 48  # to an iteration, while aligning


@dataclass(frozen=True)
class Folded:
    """The median power over one iteration, and its 10th and 90th percentiles."""

    time_s: Floats
    power_w: Floats
    low_w: Floats
    high_w: Floats
    iterations: int  # how many went into it
    energy_j: float  # the mean of one iteration, with pauses left out


def nothing() -> Folded:
    return Folded(np.empty(0), np.empty(0), np.empty(0), np.empty(0), 0, 0.0)


def overlay(power: Series, period_s: float, bins: int) -> Folded:
    if len(power.time_s) < 2 or power.time_s[-1] - power.time_s[0] < period_s:
        return nothing()
    parts = [power]
    if power.time_s[-1] - power.time_s[0] > MAX_ITERATIONS * period_s:
        reach_s = MAX_ITERATIONS / PARTS * period_s / 2
        middles_s = power.time_s[((np.arange(PARTS) + 0.5) / PARTS * len(power.time_s)).astype(int)]
        parts = [power.between(middle_s - reach_s, middle_s + reach_s) for middle_s in middles_s]
    reading_s = max(refresh_s(power), period_s / 10_000)
    # Iterations are sampled at different points, so together they fill somewhat more bins than one has readings.
    bins = max(1, min(bins, round(2 * period_s / reading_s)))
    phase = (np.arange(bins) + 0.5) / bins
    cell_s = period_s / POINTS
    grids_s = [np.arange(part.time_s[0], part.time_s[-1] + cell_s / 2, cell_s) for part in parts]
    traces = [average(part, at_s, max(reading_s, 2 * cell_s)) for part, at_s in zip(parts, grids_s, strict=True)]
    template = _template(max(traces, key=len))
    folded, lengths = [], []
    for part, at_s, trace in zip(parts, grids_s, traces, strict=True):
        starts, cells = _iterations(trace, template)
        if len(starts):
            times_s = at_s[0] + cell_s * (starts[:, None] + cells[:, None] * phase)
            folded.append(average(part, times_s, period_s / bins))
            lengths.append(cells * cell_s)
    if not folded:
        return nothing()
    rows, lengths_s = np.concatenate(folded), np.concatenate(lengths)
    low_w, middle_w, high_w = np.percentile(rows, [10, 50, 90], axis=0)
    return Folded(phase * period_s, middle_w, low_w, high_w, len(rows), float(np.mean(rows.mean(axis=1) * lengths_s)))


def _distance(trace: Floats, template: Floats) -> Floats:
    """The mean squared difference from the template at each start, counting a change of level only in part."""
    flat = np.full(POINTS, 1 / POINTS)
    trace, template = trace - template.mean(), template - template.mean()
    squares = np.correlate(trace * trace, flat) - 0.8 * np.correlate(trace, flat) ** 2
    return np.asarray(squares - 2 * np.correlate(trace, template) / POINTS + template.var())


def _template(trace: Floats) -> Floats:
    """A typical iteration, which starts where its power is lowest."""
    if len(trace) < 3 * POINTS:
        return np.resize(trace, POINTS)
    pieces = trace[: len(trace) // POINTS * POINTS].reshape(-1, POINTS)
    # A piece from a pause is flat and one from its edge is wild, so take one of ordinary swing that is like the next.
    swing = pieces.std(axis=1)
    oddness = np.abs(np.diff(pieces, axis=0)).mean(axis=1) + 2 * np.abs(swing[:-1] - np.quantile(swing, 0.6))
    template = pieces[oddness.argmin()]
    starts, _ = _iterations(trace, template)
    if len(starts):
        template = np.median(trace[starts[:, None].astype(int) + np.arange(POINTS)], axis=0)
    return np.asarray(np.roll(template, -int(template.argmin())))


def _iterations(trace: Floats, template: Floats) -> tuple[Floats, Floats]:
    """The starts and lengths, in cells, of the iterations that run straight into the next."""
    if len(trace) < POINTS:
        return np.empty(0), np.empty(0)
    distance = _distance(trace, template)
    reach = round(STRETCH * POINTS)
    # A start is the best fit within most of a period either way, which needs no memory of the phase.
    around = POINTS - 2 * reach
    padded = np.pad(distance, around, constant_values=np.inf)
    best = np.lib.stride_tricks.sliding_window_view(padded, 2 * around + 1).argmin(axis=1)
    starts = np.flatnonzero(best == around)
    misfit = distance[starts]
    starts = starts[misfit <= max(3 * np.median(misfit), 0.5 * template.var()) + 1e-9]
    lengths = np.diff(starts, append=starts[-1] + POINTS) if len(starts) else starts
    whole = np.abs(lengths - POINTS) <= 2 * reach
    return starts[whole].astype(float), lengths[whole].astype(float)
