"""Put a trace in the order of time."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np

from wattsmith.core import words
from wattsmith.core.notes import Notes
from wattsmith.logs.figures import GAP_STEPS
from wattsmith.logs.stamps import EPOCH_S
from wattsmith.logs.trace import PIECE, PowerTrace

HOUR_S = 3600
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_EXCESS_S = 300  # over the skipped hour. In a sparser log, a few missing samples look the same.
# Nearly everywhere, summer time begins on a Sunday of these months, by skipping one of these hours.
SUNDAY, SPRING_MONTHS, NIGHT_HOURS = 6, (3, 4, 9, 10), (0, 1, 2, 3)


def evenly(trace: PowerTrace, interval_s: float) -> PowerTrace:
    return replace(trace, time_s=np.arange(len(trace), dtype=np.float64) * interval_s)


def is_coarse(trace: PowerTrace) -> bool:
    """Whether the stamps are too coarse to time the rows, as when a spreadsheet has dropped their seconds."""
    step_s, first = trace.usual_step_s(), trace.time_s[:PIECE]
    return len(trace) > 1 and (not step_s or (not np.any(first % 60) and np.mean(np.diff(first) == 0) > 0.5))


def remove_skipped_hours(traces: list[PowerTrace], note: Notes) -> None:
    """Local time skips an hour when summer time begins. The later stamps of every GPU are moved back, in place."""
    for start_s in sorted({start_s for trace in traces for start_s in _empty_hours(trace)}, reverse=True):
        if not 0 <= start_s < EPOCH_S[1]:  # no date
            continue
        start, end_s = EPOCH + timedelta(seconds=start_s), start_s + HOUR_S
        sampled = any(np.any((trace.time_s >= start_s) & (trace.time_s < end_s)) for trace in traces)
        if sampled or start.hour not in NIGHT_HOURS:
            continue
        jump = f"The times jump by an hour at {start:%H:%M}"
        if start.weekday() == SUNDAY and start.month in SPRING_MONTHS:
            for trace in traces:
                np.subtract(trace.time_s, HOUR_S, out=trace.time_s, where=trace.time_s >= end_s)
            note(
                f"{jump} on {start:%Y-%m-%d}. That was taken as the start of summer time, and the hour was not "
                "counted. If the logger really paused, give the times a zone."
            )
        else:
            note(
                f"{jump}, which was counted as a gap. If summer time began then, the duration and the energy are an "
                "hour's too high; --from and --to can leave it out."
            )


def _empty_hours(trace: PowerTrace) -> Iterator[float]:
    """The start of each full hour of the clock that has no sample, and without which there would be no gap."""
    longest_s = HOUR_S + min(GAP_STEPS * trace.usual_step_s(), MAX_EXCESS_S)
    for piece in trace.pieces():
        steps_s = np.abs(np.diff(piece.time_s))
        for at in np.flatnonzero((steps_s > HOUR_S) & (steps_s <= longest_s)):
            before_s, after_s = sorted(piece.time_s[at : at + 2])
            start_s = float(after_s // HOUR_S - 1) * HOUR_S
            if before_s < start_s:
                yield start_s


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
