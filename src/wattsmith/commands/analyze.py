"""`analyze`: the figures of each GPU in a telemetry log."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import SupportsFloat

import numpy as np
from numpy.typing import NDArray

from wattsmith.core import words
from wattsmith.core.arrays import Array
from wattsmith.core.errors import BadInput
from wattsmith.core.notes import Notes
from wattsmith.logs import figures
from wattsmith.logs.read import Hints, read_log
from wattsmith.logs.trace import UNKNOWN, PowerTrace
from wattsmith.progress.period import Folded, Series, detect, fold
from wattsmith.results.analyze import AnalyzeResult, LoggedDevice, PowerSeries
from wattsmith.results.base import header
from wattsmith.store.result import masked

TRACE_POINTS = 2000
LISTED_GAPS = 100
PERIOD_SAMPLES, MIN_PERIOD_SAMPLES = 1_000_000, 100_000  # for all GPUs, and for each


def analyze(path: str, hints: Hints, from_s: float = 0.0, to_s: float = math.inf) -> AnalyzeResult:
    if from_s >= to_s:
        raise BadInput("--from is not before --to. Both count seconds from the log's first sample.")
    note = Notes()
    log = read_log(path, hints, note)
    length_s = max(trace.time_s[-1] for trace in log.traces)
    if not length_s:
        raise BadInput(f"{log.name} has only one sample, and energy takes two. Log for longer.")
    if from_s >= length_s:
        raise BadInput(f"--from is past the end of {log.name}, which lasts {length_s:,.6g} s. Give a smaller one.")
    parts = []
    for whole in log.traces:
        usual_step_s = whole.usual_step_s()
        trace, samples = figures.cut(whole, from_s, to_s)
        if len(trace) > 1 and trace.time_s[-1] > trace.time_s[0]:
            parts.append((trace, samples, usual_step_s))
        else:
            note(f"GPU {whole.id} has too few samples in this time, and is left out.")
    if not parts:
        raise BadInput(f"no GPU in {log.name} has two samples in this time. Log for longer, or widen --from and --to.")
    ends_s = [trace.time_s[at] for trace, _, _ in parts for at in (0, -1)]
    searched = max(PERIOD_SAMPLES // len(parts), MIN_PERIOD_SAMPLES)
    with ThreadPoolExecutor(2) as pool:
        devices, remarks = zip(*pool.map(partial(_device, searched=searched), *zip(*parts, strict=True)), strict=True)
    for text in chain(*remarks, _gap_notes(devices)):  # in GPU order, whichever thread finished first
        note(text)
    result = AnalyzeResult(
        **header("analyze"),
        log=log.name,
        log_format=log.format,
        energy_j=_tidy(sum(device["energy_j"] for device in devices)),
        duration_s=_seconds(max(ends_s) - min(ends_s)),
        notes=note.said,
        devices=list(devices),
    )
    return masked(result)


def _device(trace: PowerTrace, samples: int, usual_step_s: float, searched: int) -> tuple[LoggedDevice, list[str]]:
    notes: list[str] = []
    duration_s, energy_j = trace.time_s[-1] - trace.time_s[0], figures.energy_j(trace)
    idle, idle_basis = figures.idle(trace)
    gaps = figures.gaps(trace, usual_step_s)
    lengths_s = gaps[:, 1] - gaps[:, 0]
    longest = gaps[np.sort(np.argsort(-lengths_s, kind="stable")[:LISTED_GAPS])]
    if stuck := figures.stuck(trace):
        stuck_w = trace.power_w[np.searchsorted(trace.time_s, sum(stuck) / 2)]
        notes.append(
            f"GPU {trace.id} reads {stuck_w:g} W without change from {stuck[0]:,.1f} to {stuck[1]:,.1f} s. "
            "Its sensor may be stuck, and its energy wrong."
        )
    busiest = figures.busiest(trace, searched)
    if len(busiest) < len(trace):
        notes.append(f"The period was sought in a GPU's busiest {searched:,} samples. --from and --to pick others.")
    time_s = np.round(busiest.time_s, 6)
    power = Series(time_s, np.asarray(busiest.power_w, dtype=np.float64))
    found = detect(power, _share(time_s, busiest.util_pct), _share(time_s, busiest.mem_util_pct))
    folded = None if found.period_s is None else fold(power, found)
    return {
        "id": trace.id,
        "name": trace.name,
        "samples": samples,
        "duration_s": _seconds(duration_s),
        "energy_j": _tidy(energy_j),
        "mean_power_w": _tidy(energy_j / duration_s),
        "peak_power_w": _tidy(trace.power_w.max()),
        "idle_pct": None if idle is None else round(100 * idle, 3),
        "idle_basis": idle_basis,
        "gap_count": len(gaps),
        "gap_s": _seconds(lengths_s.sum()),
        "gaps": [{"from_s": _seconds(start_s), "to_s": _seconds(end_s)} for start_s, end_s in longest],
        "stuck": stuck is not None,
        "period_s": None if found.period_s is None else _tidy(found.period_s),
        "period_confidence": None if found.period_s is None else round(found.confidence, 3),
        "period_note": found.reason if found.period_s is None else None,
        "energy_per_iteration_j": _tidy(folded.energy_j) if folded else None,
        "iteration": _series(folded) if folded else None,
        "trace": _series(figures.outline(trace, TRACE_POINTS)),
    }, notes


def _share(time_s: Array, percent: NDArray[np.uint8] | None) -> Series | None:
    if percent is None or not (known := percent != UNKNOWN).any():
        return None
    return Series(time_s, percent / 100) if known.all() else Series(time_s[known], percent[known] / 100)


def _gap_notes(devices: Sequence[LoggedDevice]) -> list[str]:
    gapped = [device for device in devices if device["gap_count"]]
    if not gapped:
        return []
    worst = max(gapped, key=lambda device: device["gap_s"])
    others = f" {len(gapped) - 1} more of the GPUs have gaps." if len(gapped) > 1 else ""
    return [
        f"GPU {worst['id']} has {worst['gap_count']:,} gap(s), {words.duration(worst['gap_s'])} in all "
        f"({worst['gap_s'] / worst['duration_s']:.0%} of its time).{others} The energy is integrated across them; "
        "--from and --to can leave one out."
    ]


def _series(curve: figures.Outline | Folded) -> PowerSeries:
    power_w, low_w, high_w = (np.round(watts, 4).tolist() for watts in (curve.power_w, curve.low_w, curve.high_w))
    return PowerSeries(time_s=np.round(curve.time_s, 6).tolist(), power_w=power_w, low_w=low_w, high_w=high_w)


def _seconds(value: SupportsFloat) -> float:
    return round(float(value), 6)


def _tidy(value: SupportsFloat) -> float:
    """Power is kept to seven digits, and more would be noise."""
    return float(f"{float(value):.7g}")
