"""A log as one trace a GPU."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.core.text import excerpt
from wattsmith.logs import clock, numbers, stamps, turns
from wattsmith.logs.screens import find_screen, read_screens
from wattsmith.logs.table import TableReader
from wattsmith.logs.text import ahead, open_text
from wattsmith.logs.trace import UNKNOWN, PowerTrace

MAX_GPUS = 1024
KEPT = {"time_s": np.float64, "power_w": np.float32, "util": np.uint8, "mem_util": np.uint8}


@dataclass(frozen=True)
class Hints:
    """What the user knows and the file may not tell."""

    columns: list[str] = field(default_factory=list)
    interval_s: float | None = None
    gpus: int | None = None


@dataclass(frozen=True)
class Log:
    name: str
    format: str
    traces: list[PowerTrace]  # in GPU order, sorted by time, which counts from the log's first sample


def read_log(path: str, hints: Hints, note: Notes) -> Log:
    with open_text(path, note) as text:
        if re.match(r'\s*(\[\s*)?\{\s*"', "".join(text.head[:5])):
            raise BadInput(f"{text.name} is JSON. Give a log as CSV or text; a result goes to `wattsmith report`.")
        if screen := find_screen(text, hints.columns, note):
            form, frames = screen.format, read_screens(text, screen, note)
        else:
            table = TableReader(text, hints.columns, note)
            form, frames = table.format, table.frames()
        samples = _Samples(text.name, hints)
        with closing(ahead(frames)) as ready:
            samples.gather(ready)
    traces = _timed(text.name, samples.traces(note), samples.timed, hints.interval_s, note)
    if stamps.in_local_time(text.head):
        clock.remove_skipped_hours(traces, note)
    rows = sum(map(len, traces))
    traces = [trace.without_failed() for trace in traces]
    if not any(map(len, traces)):
        raise BadInput(
            f"{text.name} has no power readings: each is missing or is not a number. The GPU may not report power; "
            "if another column holds it, name that with --columns."
        )
    if silent := [trace.id for trace in traces if not len(trace)]:
        note(f"GPU {excerpt(', '.join(silent))} gave no power reading, and is left out.")
    traces = [clock.in_order(trace, note) for trace in traces if len(trace)]
    if (failed := rows - sum(map(len, traces))) and not silent:
        note(f"{failed:,} of {rows:,} rows have no power reading. The energy is integrated between the rest.")
    start_s = min(trace.time_s[0] for trace in traces)
    for trace in traces:
        np.subtract(trace.time_s, start_s, out=trace.time_s)
    return Log(text.name, form, traces)


def _timed(
    name: str, traces: list[PowerTrace], stamped: bool, interval_s: float | None, note: Notes
) -> list[PowerTrace]:
    if stamped and not any(map(clock.is_coarse, traces)):
        if interval_s:
            note("--interval was not used, because the log has times of its own.")
        return traces
    if interval_s:
        return [clock.evenly(trace, interval_s) for trace in traces]
    if not any(trace.usual_step_s() for trace in traces):
        raise BadInput(f"the times in {name} never change. Give the seconds between samples with --interval.")
    note(
        "Many rows share each stamp, as when a spreadsheet drops the seconds, so the figures are rough. "
        "Give the seconds between samples with --interval."
    )
    return traces


class _Samples:
    """The samples so far, by GPU. A bytearray grows in place, where joining arrays would hold them twice."""

    def __init__(self, name: str, hints: Hints) -> None:
        self._name, self._hints = name, hints
        self._bytes: dict[str | None, dict[str, bytearray]] = defaultdict(lambda: {key: bytearray() for key in KEPT})
        self._names: dict[str | None, list[str]] = {}
        self._untimed = 0
        self.timed = False

    def gather(self, frames: Iterable[pl.DataFrame]) -> None:
        for frame in frames:
            self.timed = "time_s" in frame.columns
            if self.timed and frame["time_s"].has_nulls():
                self._untimed += frame.filter(pl.col("time_s").is_null())["power_w"].count()
                frame = frame.drop_nulls("time_s")
            elif not self.timed and not self._hints.interval_s and frame["power_w"].count():
                raise BadInput(
                    f"{self._name} has no times. Give the seconds between samples with --interval or, if a column "
                    "holds the time, name it with --columns."
                )
            shares = pl.col([name for name in ("util", "mem_util") if name in frame.columns])
            frame = frame.with_columns(
                numbers.possible(pl.col("power_w")).cast(pl.Float32),
                pl.when(shares.is_between(0, 100)).then(shares + 0.5).otherwise(UNKNOWN).cast(pl.UInt8).name.keep(),
            )
            if "gpu" not in frame.columns:
                self._add(None, frame)
                continue
            if max(frame["gpu"].n_unique(), len(self._bytes)) > MAX_GPUS:
                raise BadInput(
                    f"{self._name} names over {MAX_GPUS:,} GPUs. Split it or, if that column is something else, "
                    "name the columns with --columns."
                )
            for (cell,), part in frame.partition_by("gpu", as_dict=True, include_key=False).items():
                if gpu := _id(str(cell or "")):
                    self._add(gpu, part)

    def _add(self, gpu: str | None, frame: pl.DataFrame) -> None:
        kept = self._bytes[gpu]
        before = len(kept["power_w"]) // 4
        for name, buffer in kept.items():
            if name in frame.columns:
                if KEPT[name] is np.uint8:  # an earlier run may have lacked the column
                    buffer += bytes([UNKNOWN]) * (before - len(buffer))
                buffer += frame[name].to_numpy().data
        if "name" in frame.columns and not self._names.get(gpu):
            self._names[gpu] = [excerpt(name.strip()) for name in frame["name"].head(turns.MAX_GPUS).drop_nulls()]

    def traces(self, note: Notes) -> list[PowerTrace]:
        traces = [self._trace(gpu) for gpu in sorted(self._bytes, key=_place)]
        if self._untimed > sum(map(len, traces)):
            raise BadInput(
                f"most times in {self._name} cannot be read. Write them like 2026-01-15 09:30:00.125, or name that "
                "column _ in --columns and give --interval."
            )
        if self._untimed:
            note(f"{self._untimed:,} rows have no time that can be read, and were left out.")
        if None in self._bytes:
            return turns.split(traces[0], self.timed, self._hints.gpus, self._names.get(None, []), note)
        if traces and turns.shares_its_id(traces[0]):
            note(
                f"GPU {traces[0].id} has several rows at each time, which were read as one GPU's. If they are not, "
                "name the column that tells them apart as host in --columns."
            )
        if self._hints.gpus not in (None, len(traces)):
            note(f"--gpus was not used, because the log names its GPUs: {len(traces)} of them.")
        return traces

    def _trace(self, gpu: str | None) -> PowerTrace:
        kept = self._bytes[gpu]
        count = len(kept["power_w"]) // 4
        shares = []
        for buffer in (kept["util"], kept["mem_util"]):
            buffer += bytes([UNKNOWN]) * (count - len(buffer) if buffer else 0)
            shares.append(np.frombuffer(buffer, np.uint8) if buffer else None)
        time_s = np.frombuffer(kept["time_s"], np.float64) if self.timed else np.zeros(count)
        name = next(iter(self._names.get(gpu, [])), None)
        return PowerTrace(gpu or "0", name, time_s, np.frombuffer(kept["power_w"], np.float32), *shares)


def _id(cell: str) -> str:
    """Empty for what is no GPU, such as a MIG instance, whose row repeats its parent's power."""
    if re.match(numbers.MISSING, cell) or re.match(r"\s*GPU-C?I ", cell):
        return ""
    parts = (re.sub(r"(?i)^(?:gpu|card)?[ _:]?(\d+)(?:\.0)?$", r"\1", part.strip()) for part in cell.split("/"))
    return excerpt("/".join(parts))


def _place(gpu: str | None) -> list[str]:
    """Numbers by their value. UUIDs and bus ids stay as the tool listed them."""
    if gpu is None or re.match(r"GPU-|\w+:\w\w:", gpu):
        return []
    return [part.zfill(20) for part in re.split(r"(\d+)", gpu)]
