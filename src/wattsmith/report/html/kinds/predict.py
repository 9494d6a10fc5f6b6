"""`predict`: each workload's curves with their intervals, and the setting to take."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from wattsmith.core import words
from wattsmith.report.html import timeline, units
from wattsmith.report.html.kinds import model, model_source
from wattsmith.report.html.kinds.run import OBJECTIVES
from wattsmith.report.html.parts import (
    Axis,
    Band,
    Block,
    Chart,
    Colour,
    Dots,
    Headline,
    Level,
    Line,
    Mark,
    Section,
    Table,
    Tone,
)
from wattsmith.store.fields import Fields

MAX_CHARTS = 18
AXES = {"core_mhz": ("core clock", "MHz"), "power_limit_w": ("power limit", "W"), "mem_mhz": ("memory clock", "MHz")}
COLOURS = {"time": Colour.SLOWDOWN, "energy": Colour.SAVING}


def section(result: Fields) -> Section:
    workloads, limit, objective = (
        result.records("workloads"),
        result.number("max_slowdown_pct"),
        result.text("objective"),
    )
    default, by_workload = result.record("default"), defaultdict(list)
    for row in result.records("predictions"):
        by_workload[row.text("workload")].append(row)
    facts = [
        ("GPU", result.text("gpu")),
        ("Default", model.setting(default)),
        ("Objective", objective and OBJECTIVES.get(objective, objective)),
        ("Slowdown allowed", units.percent(limit)),
        *([("Data", credit)] if (credit := result.text("credit")) else []),
    ]
    alerts: list[tuple[Tone, str]] = []
    if unlike := sum(bool(one.texts("unlike")) for one in workloads):
        alerts.append(("warn", f"Unlike the training set, and not to be trusted: {units.counted(unlike, 'workload')}."))
    headlines = model.error_headlines(result, result.record("held_out"))
    if len(workloads) == 1:
        headlines[:0] = [
            Headline(
                label, units.pct_of(workloads[0], figure), "predicted", interval=units.interval_of(workloads[0], figure)
            )
            for label, figure in (("Energy saved", "saved"), ("Slowdown", "slowdown"))
        ]
    charts = [_chart(one, by_workload[one.text("workload")], default, limit) for one in workloads[:MAX_CHARTS]]
    text = "Time and energy as shares of the default row's. A band is a 90% interval."
    if len(workloads) > MAX_CHARTS:
        text += f" These are the first {MAX_CHARTS} of {len(workloads):,}."
    blocks = [Block("Predicted curves", text, charts=charts, layout="row"), Block("Settings", table=_table(workloads))]
    if result.text("code"):
        fronts = [_front(one.text("workload"), by_workload[one.text("workload")]) for one in workloads[:MAX_CHARTS]]
        about = "No setting is predicted to be both faster and more frugal than one on the line."
        blocks.insert(0, Block("Predicted Pareto sets", about, charts=fronts, layout="row"))
    return Section(PurePath(result.text("rows") or "Rows").name, facts, alerts, headlines, blocks)


def _front(name: str | None, rows: Sequence[Fields]) -> Chart:
    remarks = [model.setting(row) for row in rows]
    marks = (
        Dots("settings", *model_source.place(rows, "relative"), Colour.INK, [0] * len(rows), remarks),
        model_source.front(
            "predicted front", [row for row in rows if row.flag("on_front")], "relative", Colour.SETTING
        ),
    )
    return Chart(name or "unnamed", model_source.SPEEDUP, model_source.ENERGY, marks)


def _table(workloads: Sequence[Fields]) -> Table:
    columns = ("Workload", "Setting", "Energy saved", "90% interval", "Slowdown", "90% interval", "Risk", "")
    rows = [
        (
            *(one.text("workload"), model.setting(one.record("setting"))),
            *(
                units.pct_of(one, "saved"),
                units.interval_of(one, "saved") or "",
                units.pct_of(one, "slowdown"),
                units.interval_of(one, "slowdown") or "",
            ),
            units.pct_of(one, "risk"),
            f"Unlike the training set: {units.listed(*one.texts('unlike'))}"  # a cell with a tone does not wrap
            if one.texts("unlike")
            else (one.text("basis") if one.flag("changes") else "stay at the default"),
        )
        for one in workloads
    ]
    return Table(columns, rows, columns[2:7])


def _chart(workload: Fields, rows: Sequence[Fields], default: Fields, limit: float | None) -> Chart:
    """Along the knob with most values, with the others as in the chosen setting."""

    def place(row: Fields, knob: str) -> float | None:
        return row.number(knob) or default.number(knob)

    chosen = workload.record("setting")
    knob = max(AXES, key=lambda knob: len({place(row, knob) for row in rows}))
    others = [other for other in AXES if other != knob]
    along = [row for row in rows if all(place(row, other) == place(chosen, other) for other in others)]
    along.sort(key=lambda row: place(row, knob) or 0)
    x = [place(row, knob) for row in along]
    marks: list[Mark] = [] if limit is None else [Level("slowdown allowed", 100 + limit)]
    points: dict[str, list[tuple[float | None, float | None]]] = {"measured": [], "chosen": []}
    for figure, colour in COLOURS.items():
        y = [_percent(row.number(f"relative_{figure}")) for row in along]
        ends = [row.interval(f"relative_{figure}_interval") for row in along]
        low, high = ([_percent(end[side]) if end else mid for end, mid in zip(ends, y, strict=True)] for side in (0, 1))
        marks += [Band(figure, x, low, high, colour), Line(figure, x, y, colour)]
        for row, point in zip(along, zip(x, y, strict=True), strict=True):
            points["measured"] += [point] * (row.text("basis") == "measured")
            points["chosen"] += [point] * (point[0] == place(chosen, knob))
    for name, colour, weight in (("measured", Colour.INK, 0.0), ("chosen", Colour.SETTING, 0.05)):
        if found := points[name]:
            at, values = zip(*found, strict=True)
            sizes, remarks = [weight] * len(at), [""] * len(at)
            marks.append(Dots(name, at, values, colour, sizes, remarks, "diamond" if weight else "circle"))
    held = {other: value for other, value in timeline.knobs(chosen).items() if other != knob and value}
    caption = units.listed(
        f"At {words.setting(dict.fromkeys(AXES) | held)}" if held else "",
        "unlike the training set" if workload.texts("unlike") else "",
    )
    return Chart(workload.text("workload") or "unnamed", Axis(*AXES[knob]), Axis("of the default", "%"), marks, caption)


def _percent(ratio: float | None) -> float | None:
    return None if ratio is None else 100 * ratio
