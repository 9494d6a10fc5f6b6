"""The figures of one trace. Power is taken to move in a straight line between samples."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wattsmith.core.arrays import Array
from wattsmith.logs.trace import UNKNOWN, PowerTrace

GAP_STEPS, MIN_GAP_S = 4, 0.25
IDLE_UTIL_PCT = 5
IDLE_BAND, IDLE_BELOW_PEAK = 0.1, 3
STUCK_SAMPLES, STUCK_S, LONG_STUCK_S, STUCK_SWING_PCT = 10, 10.0, 30.0, 30


@dataclass(frozen=True)
class Outline:
    time_s: Array
    power_w: Array
    low_w: Array
    high_w: Array


def cut(trace: PowerTrace, from_s: float, to_s: float) -> tuple[PowerTrace, int]:
    """The part between two times, and the samples in it. Its ends are interpolated in place, so that parts add up."""
    time_s, power_w = trace.time_s, trace.power_w
    near_s = 1e-6  # what an epoch stamp loses as a float
    first, end = int(np.searchsorted(time_s, from_s - near_s)), int(np.searchsorted(time_s, to_s + near_s))
    if first == len(trace) or end == 0:
        return trace[:0], 0
    edges = []
    if first > 0 and time_s[first] > from_s + near_s:
        edges.append(
            (first - 1, from_s, np.interp(from_s, time_s[first - 1 : first + 1], power_w[first - 1 : first + 1]))
        )
    if end < len(trace) and time_s[end - 1] < to_s - near_s:
        edges.append((end, to_s, np.interp(to_s, time_s[end - 1 : end + 1], power_w[end - 1 : end + 1])))
    for at, edge_s, edge_w in edges:
        time_s[at], power_w[at] = edge_s, edge_w
    places = [at for at, _, _ in edges]
    return trace[min([first, *places]) : max([end - 1, *places]) + 1], end - first


def energy_j(trace: PowerTrace) -> float:
    return sum(float((_time_weights(piece) * piece.power_w).sum()) for piece in trace.pieces())


def _time_weights(piece: PowerTrace) -> Array:
    """Each sample stands for half of the step on either side."""
    halves = np.diff(piece.time_s) / 2
    weights = np.append(halves, 0.0)
    weights[1:] += halves
    return weights


def gaps(trace: PowerTrace, usual_step_s: float) -> Array:
    """Rows of from and to."""
    longest_s = max(GAP_STEPS * usual_step_s, MIN_GAP_S) + 1e-5
    found = []
    for piece in trace.pieces():
        at = np.flatnonzero(np.diff(piece.time_s) > longest_s)
        found.append(np.column_stack([piece.time_s[at], piece.time_s[at + 1]]))
    return np.concatenate(found)


def idle(trace: PowerTrace) -> tuple[float, str] | tuple[None, None]:
    """The share of the time, and what it goes by. Power tells only if it has a floor far below its peak."""
    idle_s = known_s = 0.0
    for piece in trace.pieces():
        if piece.util_pct is not None:
            weights = _time_weights(piece)
            idle_s += float(weights[piece.util_pct < IDLE_UTIL_PCT].sum())
            known_s += float(weights[piece.util_pct != UNKNOWN].sum())
    duration_s = float(trace.time_s[-1] - trace.time_s[0])
    if known_s > duration_s / 2:
        return idle_s / known_s, "utilisation"
    floor_w, top_w = np.percentile(trace.power_w[:: max(1, len(trace) // 100_000) | 1], [1, 99])
    if not duration_s or top_w <= IDLE_BELOW_PEAK * floor_w:
        return None, None
    limit_w = floor_w + IDLE_BAND * (top_w - floor_w)
    return sum(float(_time_weights(p)[p.power_w <= limit_w].sum()) for p in trace.pieces()) / duration_s, "power"


def stuck(trace: PowerTrace) -> tuple[float, float] | None:
    """The longest time for which the reading stood still when it should have moved."""
    found = []
    for first, end in _runs(trace):
        run = trace[first:end]
        length_s = float(run.time_s[-1] - run.time_s[0])
        util = np.empty(0) if run.util_pct is None else run.util_pct[run.util_pct != UNKNOWN]
        swings = len(util) > 0 and np.ptp(util) >= STUCK_SWING_PCT
        rests = len(util) > 0 and util.max() < IDLE_UTIL_PCT
        fine = bool(run.power_w[0] % 1)  # whole watts may well stay the same
        if len(run) == len(trace):
            suspect = fine or not rests
        else:
            suspect = (swings and len(run) >= 3 * STUCK_SAMPLES and _swings_inside(util)) or (
                fine and not rests and length_s >= LONG_STUCK_S
            )
        if suspect:
            found.append((length_s, float(run.time_s[0]), float(run.time_s[-1])))
    return max(found)[1:] if found else None


def _swings_inside(util: NDArray[np.generic]) -> bool:
    """Utilisation and power are sampled apart, so at either end one may move a little before the other."""
    inside = util[len(util) // 5 : len(util) - len(util) // 5].astype(np.int16)
    return bool(np.ptp(inside) >= STUCK_SWING_PCT)


def _runs(trace: PowerTrace) -> list[tuple[int, int]]:
    """The long runs of one value."""
    runs: list[tuple[int, int]] = []
    start = offset = 0
    for piece in trace.pieces():
        changes = np.flatnonzero(piece.power_w[1:] != piece.power_w[:-1]) + offset + 1
        offset += len(piece) - 1
        edges = np.concatenate([[start], changes, [len(trace)] if offset == len(trace) - 1 else []]).astype(np.int64)
        long = np.flatnonzero(np.diff(edges) >= STUCK_SAMPLES)
        long = long[trace.time_s[edges[long + 1] - 1] - trace.time_s[edges[long]] >= STUCK_S]
        runs += zip(edges[long].tolist(), edges[long + 1].tolist(), strict=True)
        start = int(edges[-1])
    return runs


def outline(trace: PowerTrace, points: int) -> Outline:
    """The mean, lowest and highest in equal spans of time, leaving out those without a sample."""
    time_s, power_w = trace.time_s, trace.power_w
    if len(trace) <= points:
        exact = power_w.astype(np.float64)
        return Outline(time_s, exact, exact, exact)
    spans = np.linspace(time_s[0], time_s[-1], points, endpoint=False)
    starts = np.unique(np.searchsorted(time_s, spans))
    counts = np.diff(starts, append=len(trace))
    return Outline(
        np.add.reduceat(time_s, starts) / counts,
        np.add.reduceat(power_w, starts) / counts,
        np.minimum.reduceat(power_w, starts).astype(np.float64),
        np.maximum.reduceat(power_w, starts).astype(np.float64),
    )


def busiest(trace: PowerTrace, samples: int) -> PowerTrace:
    """The run of so many samples with the most power."""
    if len(trace) <= samples:
        return trace
    starts = np.linspace(0, len(trace) - samples, min(200, 2 * len(trace) // samples + 1)).astype(int)
    start = max(starts, key=lambda at: trace.power_w[at : at + samples].sum())
    return trace[start : start + samples]
