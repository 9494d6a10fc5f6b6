"""`analyze`: each device's trace, and its folded iteration."""

import math
import statistics
from pathlib import PurePath

from wattsmith.report.html import units
from wattsmith.report.html.parts import (
    Axis,
    Band,
    Block,
    Chart,
    Colour,
    Headline,
    Line,
    Mark,
    Section,
    Spans,
    Table,
    Tone,
)
from wattsmith.results.analyze import AnalyzeResult, LoggedDevice, PowerSeries

ALIKE = 0.02  # periods this close are one job's
MAX_GAPS = 200
LATE = 10  # times a trace's own length


def section(result: AnalyzeResult) -> Section:
    devices = result["devices"]
    # One scale for all traces, so that a device that differs stands out.
    peak_w = max((watts for one in devices for watts in (*one["trace"]["power_w"], *one["trace"]["high_w"])), default=0)
    power = Axis("Power", "W", view=(0, 1.05 * peak_w) if peak_w > 0 else None)
    blocks = [_device(device, power, len(devices) == 1) for device in devices]
    alerts: list[tuple[Tone, str]] = [
        ("bad", f"The sensor of {_label(device)} looks stuck, so its figures are in doubt.")
        for device in devices
        if device["stuck"]
    ]
    return Section(
        PurePath(result["log"]).name or "A power log",
        [("Format", result["log_format"])],
        alerts,
        _headlines(result, devices),
        [Block("Devices", table=_table(devices)), *blocks] if devices else [],
    )


def _label(device: LoggedDevice) -> str:
    identity, name = device["id"] or "unknown", device["name"]
    return (f"GPU {identity}" if identity.isdecimal() else identity) + (f" ({name})" if name else "")


def _headlines(result: AnalyzeResult, devices: list[LoggedDevice]) -> list[Headline]:
    together = f"{len(devices)} devices together" if len(devices) > 1 else ""
    energy_j, duration_s = result["energy_j"], result["duration_s"]
    mean_w = energy_j / duration_s if duration_s > 1e-9 else None
    gaps = "the log has gaps" if any(device["gap_count"] for device in devices) else ""
    return [
        Headline("GPU energy", units.joules(energy_j), "measured", units.listed("the log's power, integrated", gaps)),
        Headline("Duration", units.seconds(duration_s), "measured"),
        Headline("Mean power", units.watts(mean_w), "measured", together),
        *_iteration(devices),
    ]


def _iteration(devices: list[LoggedDevice]) -> list[Headline]:
    periods = [period_s for device in devices if (period_s := device["period_s"])]
    if not periods:
        return [Headline("Iteration", "none found")]
    where = f"on {len(periods)} of {len(devices)} devices" if len(devices) > 1 else _confidence(devices[0])
    if max(periods) > (1 + ALIKE) * min(periods):
        span = f"{units.seconds(min(periods))} to {units.seconds(max(periods))}"
        return [Headline("Iteration", span, "estimated", f"{where}, which differ")]
    energies_j = [device["energy_per_iteration_j"] for device in devices if device["period_s"]]
    together = f"{len(periods)} of {len(devices)} devices together" if len(devices) > 1 else ""
    energy = None if None in energies_j else units.joules(sum(filter(None, energies_j)))
    return [
        Headline("Iteration", units.seconds(statistics.median(periods)), "estimated", where),
        Headline("Energy an iteration", energy, "estimated", together, compared=False),
    ]


def _confidence(device: LoggedDevice) -> str:
    confidence = device["period_confidence"]
    return "" if confidence is None else f"confidence {confidence:.2f} of 1"


def _table(devices: list[LoggedDevice]) -> Table:
    columns = ("Device", "Energy", "Mean", "Peak", "Idle", "Iteration", "Its energy", "Samples", "Gaps")
    rows = [
        (
            _label(device),
            units.joules(device["energy_j"]),
            units.watts(device["mean_power_w"]),
            units.watts(device["peak_power_w"]),
            units.percent(device["idle_pct"]),
            units.seconds(device["period_s"]) or "none found",
            units.joules(device["energy_per_iteration_j"]) if device["period_s"] else "\u2013",
            units.count(device["samples"]),
            _gaps(device),
        )
        for device in devices
    ]
    return Table(columns, rows, figures=columns[1:])


def _gaps(device: LoggedDevice) -> str | None:
    count, length = device["gap_count"], units.seconds(device["gap_s"])
    return f"{units.count(count)} ({length})" if count and length else units.count(count)


def _marks(series: PowerSeries, scale: units.TimeScale, line: str, band: str, colour: Colour) -> list[Mark]:
    x, low_w, high_w = scale(series["time_s"]), series["low_w"], series["high_w"]
    spread = [Band(band, x, low_w, high_w, colour)] if low_w != high_w and len(low_w) == len(high_w) == len(x) else []
    return [*spread, Line(line, x, series["power_w"], colour)]


def _can_draw(series: PowerSeries) -> bool:
    return len(series["time_s"]) == len(series["power_w"]) > 0


def _device(device: LoggedDevice, power: Axis, alone: bool) -> Block:
    charts, trace, iteration = [], device["trace"], device["iteration"]
    if _can_draw(trace):
        first_s = min(trace["time_s"])
        # A minute from late in a long log would be a sliver of an axis in hours.
        origin_s = math.floor(first_s) if first_s > LATE * (max(trace["time_s"]) - first_s) else 0
        scale = units.TimeScale.of(trace["time_s"], origin_s)
        marks = _marks(trace, scale, "power", "lowest to highest", Colour.POWER)
        ends = [scale([gap["from_s"], gap["to_s"]]) for gap in device["gaps"][:MAX_GAPS]]
        if gaps := [(start, end) for start, end in ends if start is not None and end is not None]:
            marks.append(Spans("gap in the log", gaps))
        title = f"Time from {origin_s:,} s into the log" if origin_s else "Time in the log"
        charts.append(Chart("Trace", scale.axis(title, first_s - origin_s), power, marks))
    if iteration and _can_draw(iteration):
        scale = units.TimeScale.of(iteration["time_s"])
        marks = _marks(iteration, scale, "median", "10th to 90th percentile", Colour.SAVING)
        # On its own scale: a busy GPU's iteration may be a ripple of 1%.
        charts.append(Chart("Folded iteration", scale.axis("Time in the iteration"), Axis("Power", "W"), marks))
    found = "No iteration was found"
    if period := units.seconds(device["period_s"]):
        found = ", ".join(filter(None, [f"It repeats every {period}", _confidence(device)]))
    note = device["period_note"]
    text = f"{found}: {note.rstrip('.')}." if note else f"{found}."
    text = text if _can_draw(trace) else "The result has no power for it, or its lists differ in length."
    return Block(_label(device), text, charts=charts, layout="column" if alone else "row")
