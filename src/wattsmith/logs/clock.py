"""Put a trace in the order of time."""

from dataclasses import replace

import numpy as np

from wattsmith.core import words
from wattsmith.core.notes import Notes
from wattsmith.logs.trace import PIECE, PowerTrace


def evenly(trace: PowerTrace, interval_s: float) -> PowerTrace:
    return replace(trace, time_s=np.arange(len(trace), dtype=np.float64) * interval_s)


def is_coarse(trace: PowerTrace) -> bool:
    """Whether the stamps are too coarse to time the rows, as when a spreadsheet has dropped their seconds."""
    step_s, first = trace.usual_step_s(), trace.time_s[:PIECE]
    return len(trace) > 1 and (not step_s or (not np.any(first % 60) and np.mean(np.diff(first) == 0) > 0.5))


def in_order(trace: PowerTrace, note: Notes) -> PowerTrace:
    """Rows that were shuffled are sorted. Where the clock was set back, the rows are right and the stamps are moved."""
    time_s = trace.time_s
    backs = np.flatnonzero(time_s[1:] < time_s[:-1])
    if not len(backs):
        return trace
    if len(backs) > np.count_nonzero(time_s[1:] > time_s[:-1]):
        return in_order(trace[::-1], note)
    step_s = trace.usual_step_s()
    # Around a stray row the time goes on as usual, while a clock that was set back stays behind.
    around_s = time_s[np.minimum(backs + 2, len(trace) - 1)] - time_s[np.maximum(backs - 1, 0)]
    shuffled = len(backs) > max(3, len(trace) / 5)
    set_back = backs[:0] if shuffled else backs[around_s < 1.5 * step_s]
    if len(set_back):
        jumps_s = time_s[set_back] - time_s[set_back + 1]
        ends = [*set_back[1:] + 1, len(trace)]
        for at, end, shift_s in zip(set_back + 1, ends, np.cumsum(jumps_s + step_s), strict=True):
            time_s[at:end] += shift_s
        note(
            f"The clock steps back {len(set_back):,} time(s), by up to {words.duration(jumps_s.max())}. The rows were "
            "kept in their order, with one usual interval at each step."
        )
    if len(set_back) == len(backs):
        return trace
    note("Some rows are out of order, and were sorted by time.")
    return trace[np.argsort(time_s, kind="stable")]
