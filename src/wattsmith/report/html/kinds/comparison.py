"""`bench --compare`: speed and efficiency by program and device."""

from collections.abc import Sequence

from wattsmith.report.html import units
from wattsmith.report.html.kinds.bench import MAX_PROGRAMS, figure, scaled
from wattsmith.report.html.parts import Axis, Bars, Block, Chart, Colour, Section, Table
from wattsmith.store.fields import Fields

MAX_DEVICES = 20
FIGURES = (("Work a joule", "operations_per_j", "Gop/J"), ("Speed", "operations_per_s", "Gop/s"))


def section(result: Fields) -> Section:
    devices = result.records("devices")[:MAX_DEVICES]
    columns = ("Device", "Sensor", "Idle power", "Speed", "Efficiency")
    rows = [
        (
            *(one.text("label"), one.text("sensor") or "none", units.watts(one.number("idle_power_w"))),
            *(figure(scaled(one, key, 1), "times") for key in ("speed_ratio", "efficiency_ratio")),
        )
        for one in devices
    ]
    blocks = [
        Block("Devices", "Geometric means over the programs, against the first.", Table(columns, rows, columns[2:]))
    ]
    blocks += [
        Block(title, charts=charts, layout="row")
        for title, key, unit in FIGURES
        if (charts := _charts(devices, key, unit))
    ]
    return Section("Devices compared", [("Size", result.text("size"))], blocks=blocks)


def _charts(devices: Sequence[Fields], key: str, unit: str) -> list[Chart]:
    tables = [{row.text("program") or "": scaled(row, key, 1e-9) for row in one.records("results")} for one in devices]
    labels, colour = [one.text("label") or "" for one in devices], Colour.SAVING if unit == "Gop/J" else Colour.POWER
    return [
        Chart(
            name,
            Axis(unit, "", from_zero=True),
            Axis("", ""),
            [Bars(unit, labels, values, colour)],
            height_px=60 + 34 * len(labels),
        )
        for name in list(tables[0] if tables else ())[:MAX_PROGRAMS]
        if any(values := [table.get(name) for table in tables])
    ]
