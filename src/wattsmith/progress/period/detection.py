"""Search a whole trace for a period, in windows at several scales."""

from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from wattsmith.progress.period import folding
from wattsmith.progress.period.folding import Folded
from wattsmith.progress.period.grid import MAX_CELLS, lay_out
from wattsmith.progress.period.search import MIN_EVIDENCE, MIN_READINGS, NO_REPEAT, Cycle, choose, search
from wattsmith.progress.period.series import Floats, Series, quantile

TOO_SHORT = "the trace is too short"
IDLE_UTILISATION = 0.025
ZOOM = 24  # a grid shows periods from 1/512 of its span up, and the next one those up to 1/75 of it
MAX_ZOOMS = 4
WINDOWS = 4  # at each zoom
LONG_S = 150.0  # a trace this long may hold several jobs or phases
TRIM = 0.005  # of the work, at either end: a probe or a blip that lies far from the job
SAME_PERIOD = 0.08  # periods this close are one job's
MAX_UNCHECKED = 0.8  # the most confidence without utilisation, which is what exposes an alias


@dataclass(frozen=True)
class Detection:
    period_s: float | None
    confidence: float  # 0 to 1, and 0 with no period
    reason: str | None  # why there is no period
    from_s: float  # the part of the trace in which the period was found
    to_s: float


def detect(power: Series, utilisation: Series | None = None, mem_utilisation: Series | None = None) -> Detection:
    """Power is in watts and the utilisations run from 0 to 1. The cost is bounded, however long the trace is."""
    if not len(power.time_s):
        return Detection(None, 0.0, TOO_SHORT, 0.0, 0.0)
    with np.errstate(all="ignore"):
        found = _find([power, utilisation, mem_utilisation], power)
    if isinstance(found, str):
        return Detection(None, 0.0, found, float(power.time_s[0]), float(power.time_s[-1]))
    confidence = (1 - 0.5 ** ((found.evidence / MIN_EVIDENCE) ** 2)) * (1 + found.correlation) / 2
    if utilisation is None or not len(utilisation.values):
        confidence *= MAX_UNCHECKED
    return Detection(float(found.period_s), float(confidence), None, float(found.from_s), float(found.to_s))


def fold(power: Series, found: Detection, bins: int = 100) -> Folded:
    """The typical iteration, in at most `bins` points. It is empty if there is no period."""
    if found.period_s is None:
        return folding.nothing()
    return folding.overlay(power.between(found.from_s, found.to_s), found.period_s, bins)


def _find(channels: list[Series | None], power: Series) -> Cycle | str:
    if len(power.time_s) < MIN_READINGS or not 1e-6 < power.time_s[-1] - power.time_s[0] < 1e12:
        return TOO_SHORT
    moving = [series is not None and len(series.values) > 0 and np.ptp(series.values) > 0 for series in channels]
    if not any(moving):
        return "the power never changes"
    busy = channels[1]
    if busy is not None and len(busy.values) and busy.values.max() < IDLE_UTILISATION and _is_level(power.values):
        return "the GPU is idle"
    work_s = _work_times_s(power)
    pad_s = 0.05 * (work_s[-1] - work_s[0])
    from_s, to_s = max(power.time_s[0], work_s[0] - pad_s), min(power.time_s[-1], work_s[-1] + pad_s)
    grid = lay_out(channels, from_s, to_s)
    if grid is None or grid.cells < MIN_READINGS:
        return NO_REPEAT if to_s - from_s < power.time_s[-1] - power.time_s[0] else TOO_SHORT
    results = [search(grid)]
    finest_s = grid.refresh.min() * grid.cell_s * MAX_CELLS / 2
    widths_s = [to_s - from_s]
    while widths_s[-1] > 2 * finest_s and len(widths_s) <= MAX_ZOOMS:
        widths_s.append(max(widths_s[-1] / ZOOM, finest_s))
    if len(widths_s) == 1 and results[0] == NO_REPEAT and widths_s[0] > LONG_S:
        widths_s.append(widths_s[0] / WINDOWS)
    results += [_zoom(channels, work_s, width_s, from_s, to_s) for width_s in widths_s[1:]]
    if cycles := [result for result in results if isinstance(result, Cycle)]:
        return choose(cycles)
    if not moving[0]:
        return "the power never changes"
    return next((result for result in reversed(results) if result != NO_REPEAT), NO_REPEAT)


def _is_level(power_w: Floats) -> bool:
    """Some drivers report no utilisation for a GPU that works, and then the power at least doubles."""
    some = power_w[:: 1 + len(power_w) // 50_000]
    return bool(quantile(some, 0.95) < 2 * quantile(some, 0.05))


def _work_times_s(power: Series) -> Floats:
    """Times that split the work into equal shares, from its start to its end. Idle time and gaps get none."""
    step = 1 + len(power.values) // 50_000
    time_s, power_w = power.time_s[::step], power.values[::step]
    low_w, high_w = quantile(power_w, 0.02), quantile(power_w, 0.995)
    working = power_w > low_w + 0.2 * (high_w - low_w)
    if low_w < 0.7 * high_w and working.sum() > 3:
        time_s = time_s[working]
    return np.asarray(time_s[(np.linspace(TRIM, 1 - TRIM, 2 * WINDOWS + 1) * len(time_s)).astype(int)])


def _zoom(channels: list[Series | None], work_s: Floats, width_s: float, from_s: float, to_s: float) -> Cycle | str:
    """What a few windows agree on."""
    results: list[Cycle | str] = []
    for start_s in np.unique(np.clip(work_s[1::2] - width_s / 2, from_s, max(from_s, to_s - width_s))):
        grid = lay_out(channels, start_s, min(start_s + width_s, to_s))
        results.append(search(grid) if grid and grid.cells >= MIN_READINGS else NO_REPEAT)
    runs: list[list[Cycle]] = []
    for result in results:
        if isinstance(result, Cycle):
            if not runs or abs(result.period_s / runs[-1][0].period_s - 1) > SAME_PERIOD:
                runs.append([])
            runs[-1].append(result)
    run = max(runs, key=lambda run: (len(run), run[0].evidence), default=[])
    # One window in several is the best of many tries, so it needs twice the evidence.
    if not run or (len(run) == 1 and run[0].evidence < 2 * MIN_EVIDENCE):
        return next((result for result in results if isinstance(result, str) and result != NO_REPEAT), NO_REPEAT)
    everywhere, margin_s = len(run) == WINDOWS, TRIM * (work_s[-1] - work_s[0])
    return replace(
        sorted(run, key=lambda cycle: cycle.evidence)[len(run) // 2],
        period_s=median(cycle.period_s for cycle in run),
        from_s=max(from_s, min(run[0].from_s, work_s[0] - margin_s)) if everywhere else run[0].from_s,
        to_s=min(to_s, max(run[-1].to_s, work_s[-1] + margin_s)) if everywhere else run[-1].to_s,
    )
