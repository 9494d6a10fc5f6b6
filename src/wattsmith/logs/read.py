"""A log as one trace a GPU."""

from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.text import listed
from wattsmith.logs import clock, counter, gpus, merged, turns
from wattsmith.logs.samples import Samples
from wattsmith.logs.screens import find_screen
from wattsmith.logs.table import TableReader
from wattsmith.logs.text import open_text
from wattsmith.logs.trace import PowerTrace


@dataclass(frozen=True)
class Hints:
    """What the user knows and the file may not tell."""

    columns: list[str] = field(default_factory=list)
    interval_s: float | None = None
    gpus: int | None = None
    max_gap_s: float | None = None


@dataclass(frozen=True)
class Log:
    name: str
    format: str
    columns: list[str]  # from which the power was read
    traces: list[PowerTrace]  # in GPU order, sorted by time, which counts from the log's first sample


def read_log(path: str, hints: Hints, note: Notes) -> Log:
    with open_text(path, note) as text:
        reader = find_screen(text, hints.columns, note) or TableReader(text, hints.columns, note)
        if not reader.timed and not hints.interval_s:
            raise BadInput(f"{text.name} has no times. Give --interval, or name the time's column with --columns.")
        samples = Samples()
        with closing(reader.frames()) as frames:
            for frame in frames:
                samples.add(frame)
    traces = samples.traces(note)
    if samples.untimed > sum(map(len, traces)):
        raise BadInput(f"most times in {text.name} cannot be read. Write them like 2026-01-15 09:30:00.125.")
    if samples.untimed:
        note(f"{samples.untimed:,} rows have no time that can be read, and were left out.")
    if not samples.has_ids:
        each = None if hints.gpus == len(traces) > 1 else hints.gpus
        traces = [one for rows in traces for one in _in_turns(rows, reader.timed, each, samples.names[rows.id], note)]
    elif hints.gpus and hints.gpus != len(traces):
        note(f"--gpus was not used, because the log names its GPUs: {len(traces)} of them.")
    gpu_count = len(traces)
    traces = _with_readings(text.name, clock.timed(text.name, traces, reader.timed, hints.interval_s, note), note)
    traces = [clock.in_runs(trace, hints.max_gap_s, note) for trace in traces]
    if hints.gpus != gpu_count:
        merged.check_one_machine(traces[0], gpu_count, note)
    traces = [counter.as_power(trace, reader.unit_unknown, note) for trace in traces]
    traces = sorted(gpus.without_totals(traces, note), key=gpus.order)
    start_s = min(trace.time_s[0] for trace in traces)
    for trace in traces:
        np.subtract(trace.time_s, start_s, out=trace.time_s)
    return Log(text.name, text.format or reader.format, reader.columns, traces)


def _in_turns(rows: PowerTrace, timed: bool, count: int | None, names: list[str], note: Notes) -> list[PowerTrace]:
    """`rows` are one machine's, whose name is their id if the log has several."""
    traces = turns.split(rows, timed, count, names, note)
    if not rows.id:
        return traces
    return [replace(trace, id=f"{rows.id}/{trace.id}" if traces[1:] else rows.id) for trace in traces]


def _with_readings(name: str, traces: list[PowerTrace], note: Notes) -> list[PowerTrace]:
    rows = sum(len(trace) for trace in traces if not trace.id.isalpha())  # such an id may be a line of text
    traces = [trace.without_failed() for trace in traces]
    if not any(map(len, traces)):
        raise BadInput(f"{name} has no power readings. If another column holds them, name that with --columns.")
    if silent := [trace.id for trace in traces if not len(trace) and not trace.id.isalpha()]:
        note(f"GPU {listed(silent)} gave no power reading, and is left out.")
    elif (failed := rows - sum(map(len, traces))) > 0:
        note(f"{failed:,} of {rows:,} rows have no power reading. The energy is integrated between the rest.")
    return [trace for trace in traces if len(trace)]
