"""`analyze`: each device's trace, and its folded iteration."""

import math
import statistics
from dataclasses import dataclass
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
    Values,
)
from wattsmith.store.fields import Fields

ALIKE = 0.02  # periods this close are one job's
MAX_GAPS = 200
LATE = 10  # times a trace's own length


@dataclass(frozen=True)
class Curve:
    time_s: Values
    power_w: Values
    low_w: Values
    high_w: Values

    @classmethod
    def read(cls, fields: Fields) -> "Curve":
        time_s = fields.numbers("time_s")
        columns = {key: fields.numbers(key) or [None] * len(time_s) for key in ("power_w", "low_w", "high_w")}
        for key, values in columns.items():
            if len(values) != len(time_s):
                fields.refuse(key, f"as long as time_s ({len(time_s):,})", values)
        return cls(time_s, **columns)

    @property
    def peak_w(self) -> float:
        return max(filter(None, [*self.power_w, *self.high_w]), default=0)

    @property
    def empty(self) -> bool:
        return all(None in point for point in zip(self.time_s, self.power_w, strict=True))

    def marks(self, scale: units.TimeScale, line: str, band: str, colour: Colour) -> list[Mark]:
        x = scale(self.time_s)
        spread = [Band(band, x, self.low_w, self.high_w, colour)] if self.low_w != self.high_w else []
        return [*spread, Line(line, x, self.power_w, colour)]


def section(result: Fields) -> Section:
    devices = result.records("devices")
    curves = [(Curve.read(device.record("trace")), Curve.read(device.record("iteration"))) for device in devices]
    # One scale for all traces, so that a device that differs stands out.
    peak_w = max((trace.peak_w for trace, _ in curves), default=0)
    power = Axis("Power", "W", view=(0, 1.05 * peak_w) if peak_w > 0 else None)
    blocks = [_device(device, *pair, power, len(devices) == 1) for device, pair in zip(devices, curves, strict=True)]
    alerts: list[tuple[Tone, str]] = [
        ("bad", f"The sensor of {_label(device)} looks stuck, so its figures are in doubt.")
        for device in devices
        if device.flag("stuck")
    ]
    return Section(
        PurePath(result.text("log") or "").name or "A power log",
        [("Format", result.text("log_format"))],
        alerts,
        _headlines(result, devices),
        [Block("Devices", table=_table(devices)), *blocks] if devices else [],
    )


def _label(device: Fields) -> str:
    identity = device.values.get("id")  # a log may give an index
    identity = str(identity) if type(identity) is int else device.text("id") or "unknown"
    name = device.text("name")
    return (f"GPU {identity}" if identity.isdecimal() else identity) + (f" ({name})" if name else "")


def _total(devices: list[Fields], key: str) -> float | None:
    known = [value for device in devices if (value := device.number(key)) is not None]
    return sum(known) if known and len(known) == len(devices) else None


def _headlines(result: Fields, devices: list[Fields]) -> list[Headline]:
    together = f"{len(devices)} devices together" if len(devices) > 1 else ""
    energy_j, duration_s = result.number("energy_j"), result.number("duration_s")
    mean_w = energy_j / duration_s if energy_j is not None and duration_s else None
    gaps = "the log has gaps" if any(device.number("gap_count") for device in devices) else ""
    return [
        Headline(
            "GPU energy",
            units.joules(energy_j),
            "measured",
            units.listed("the log's power, integrated", gaps),
        ),
        Headline("Duration", units.seconds(duration_s), "measured"),
        Headline("Mean power", units.watts(mean_w), "measured", together),
        *_iteration(devices),
    ]


def _iteration(devices: list[Fields]) -> list[Headline]:
    periods = [period_s for device in devices if (period_s := device.number("period_s"))]
    if not periods:
        return [Headline("Iteration", "none found")]
    where = f"on {len(periods)} of {len(devices)} devices" if len(devices) > 1 else _confidence(devices[0])
    if max(periods) > (1 + ALIKE) * min(periods):
        span = f"{units.seconds(min(periods))} to {units.seconds(max(periods))}"
        return [Headline("Iteration", span, "estimated", f"{where}, which differ")]
    repeating = [device for device in devices if device.number("period_s")]
    together = f"{len(repeating)} of {len(devices)} devices together" if len(devices) > 1 else ""
    energy = units.joules(_total(repeating, "energy_per_iteration_j"))
    return [
        Headline("Iteration", units.seconds(statistics.median(periods)), "estimated", where),
        Headline("Energy an iteration", energy, "estimated", together, compared=False),
    ]


def _confidence(device: Fields) -> str:
    confidence = device.number("period_confidence")
    return "" if confidence is None else f"confidence {confidence:.2f} of 1"


def _table(devices: list[Fields]) -> Table:
    columns = ("Device", "Energy", "Mean", "Peak", "Idle", "Iteration", "Its energy", "Samples", "Gaps")
    rows = [
        (
            _label(device),
            units.joules(device.number("energy_j")),
            units.watts(device.number("mean_power_w")),
            units.watts(device.number("peak_power_w")),
            units.percent(device.number("idle_pct")),
            units.seconds(device.number("period_s")) or "none found",
            units.joules(device.number("energy_per_iteration_j")) if device.number("period_s") else "\u2013",
            units.count(device.number("samples")),
            _gaps(device),
        )
        for device in devices
    ]
    return Table(columns, rows, figures=columns[1:])


def _gaps(device: Fields) -> str | None:
    count, length = device.number("gap_count"), units.seconds(device.number("gap_s"))
    return f"{units.count(count)} ({length})" if count and length else units.count(count)


def _device(device: Fields, trace: Curve, iteration: Curve, power: Axis, alone: bool) -> Block:
    charts = []
    if not trace.empty:
        known_s = [time_s for time_s in trace.time_s if time_s is not None]
        first_s = min(known_s)
        # A minute from late in a long log would be a sliver of an axis in hours.
        origin_s = math.floor(first_s) if first_s > LATE * (max(known_s) - first_s) else 0
        scale = units.TimeScale.of(trace.time_s, origin_s)
        marks = trace.marks(scale, "power", "lowest to highest", Colour.POWER)
        ends = [scale([gap.number("from_s"), gap.number("to_s")]) for gap in device.records("gaps")[:MAX_GAPS]]
        if gaps := [(start, end) for start, end in ends if start is not None and end is not None]:
            marks.append(Spans("gap in the log", gaps))
        title = f"Time from {origin_s:,} s into the log" if origin_s else "Time in the log"
        charts.append(Chart("Trace", scale.axis(title, first_s - origin_s), power, marks))
    if not iteration.empty:
        scale = units.TimeScale.of(iteration.time_s)
        marks = iteration.marks(scale, "median", "10th to 90th percentile", Colour.SAVING)
        # On its own scale: a busy GPU's iteration may be a ripple of 1%.
        charts.append(Chart("Folded iteration", scale.axis("Time in the iteration"), Axis("Power", "W"), marks))
    found = "No iteration was found"
    if period := units.seconds(device.number("period_s")):
        found = ", ".join(filter(None, [f"It repeats every {period}", _confidence(device)]))
    note = device.text("period_note")
    text = f"{found}: {note.rstrip('.')}." if note else f"{found}."
    text = "The log has no power for it." if trace.empty else text
    return Block(_label(device), text, charts=charts, layout="column" if alone else "row")
