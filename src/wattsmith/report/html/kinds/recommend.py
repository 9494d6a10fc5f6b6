"""`recommend`: each workload's front, and the row chosen on it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from statistics import median

from wattsmith.core import words
from wattsmith.report.html import timeline, units
from wattsmith.report.html.kinds import measure
from wattsmith.report.html.kinds.run import OBJECTIVES
from wattsmith.report.html.parts import (
    Axis,
    Block,
    Cell,
    Chart,
    Colour,
    Dots,
    Headline,
    Line,
    Mark,
    Section,
    Spans,
    Table,
    Tone,
)
from wattsmith.store.fields import Fields

MAX_CHARTS = 18  # of single workloads; the overview and the table hold every one
MAX_FRONTS = 30  # more lines than this hide the dots
STAYS = {"nothing_to_save": "nothing to save", "within_noise": "within the noise", "one_row": "one row only"}
FIGURES = ("Saved", "Slowdown", "Time", "Energy", "Repeats")


def section(result: Fields) -> Section:
    workloads, limit = result.records("workloads"), result.number("max_slowdown_pct")
    basis = measure.basis(result, "measured")
    objective, host_w = result.text("objective"), result.number("host_w")
    defaults = list(dict.fromkeys(_setting(one.record("default")) for one in workloads))
    facts = [
        ("GPU", result.text("gpu")),
        ("Objective", objective and OBJECTIVES.get(objective, objective)),
        ("Host", units.watts(host_w or None)),
        ("Default", "; ".join(defaults[:3]) + "; and others" * (len(defaults) > 3) or None),
    ]
    alerts: list[tuple[Tone, str]] = []
    if above := sum(bool(one.flag("above_default")) for one in workloads):
        alerts.append(
            ("warn", f"Overclocking: the setting is above the default for {units.counted(above, 'workload')}.")
        )
    title = PurePath(result.text("sweep") or "Sweep").name  # a page is for sharing, so it shows no folders
    allowed = "" if limit is None else f"{limit:g}% allowed"
    if len(workloads) == 1:
        (one,) = workloads
        headlines = [
            Headline("Energy saved", units.pct_of(one, "saved"), basis, _remark(one), units.interval_of(one, "saved")),
            Headline("Slowdown", units.pct_of(one, "slowdown"), basis, allowed, units.interval_of(one, "slowdown")),
            Headline("Setting", _setting(one), compared=False),
        ]
        return Section(f"{_name(one)} in {title}", [*facts, *_noise(one)], alerts, headlines, _single(one, limit))
    changed = sum(one.text("verdict") == "change" for one in workloads)
    headlines = [
        Headline("Energy saved", _median(workloads, "saved_pct"), basis, "the median workload"),
        Headline("Slowdown", _median(workloads, "slowdown_pct"), basis, units.listed("the median", allowed)),
        Headline("Workloads", f"{len(workloads):,}", detail=f"{changed:,} with a better setting", compared=False),
    ]
    return Section(title, facts, alerts, headlines, _many(workloads, limit) if workloads else [])


def _single(workload: Fields, limit: float | None) -> list[Block]:
    chart = replace(_chart(workload, "Every row against the default", limit), height_px=340)
    marked = {workload.record("default").number("row"): "default", workload.number("row"): "chosen"}
    rows = [
        (
            *(_setting(row), units.pct_of(row, "saved"), units.pct_of(row, "slowdown")),
            *(units.seconds(row.number("time_s")), units.joules(row.number("energy_j"))),
            *(units.count(row.number("repeats")), marked.get(row.number("row"), "")),
        )
        for row in workload.records("front")
    ]
    commands = workload.record("commands")
    ways = [
        ("For one job", commands.text("wattsmith")),
        ("Under Slurm", commands.text("srun")),
        ("On GPU 0", " && ".join(commands.texts("apply"))),
        ("To undo that", "; ".join(commands.texts("undo"))),
    ]
    text = "No other row is both faster and more frugal than one on the front."
    blocks = [
        Block("Pareto front", text, charts=[chart]),
        Block("Rows on the front", table=Table(("Setting", *FIGURES, ""), rows, FIGURES)),
    ]
    if known := [(where, command) for where, command in ways if command]:
        blocks.append(Block("Apply it", table=Table(("Where", "Command"), known)))
    return blocks


def _many(workloads: Sequence[Fields], limit: float | None) -> list[Block]:
    ranked = sorted(workloads, key=lambda one: -(one.number("saved_pct") or 0))
    x_axis, y_axis = _axes(ranked, limit, reach=2 if len(ranked) <= MAX_FRONTS else 1.1)
    marks: list[Mark] = [*_too_slow(x_axis, limit)]
    if len(ranked) <= MAX_FRONTS:
        breaks = [row for one in ranked for row in (*one.records("front"), None)]
        x, y = ([row.number(key) if row else None for row in breaks] for key in ("slowdown_pct", "saved_pct"))
        marks.append(Line("fronts", x, y, Colour.POWER, "dotted"))
    marks.append(_dots("chosen", ranked, Colour.SAVING, 0.02, [f"{_name(one)}: {_setting(one)}" for one in ranked]))
    overview = Chart("Every workload's chosen row", x_axis, y_axis, marks, height_px=340)

    count = min(len(ranked), MAX_CHARTS)
    drawn = [ranked[round(at * (len(ranked) - 1) / (count - 1))] for at in range(count)]
    text = "From the largest saving to the smallest."
    if count < len(ranked):
        text += f" These {count} are spread evenly over the {len(ranked):,}. To see another, give recommend --workload."

    most = max(ranked[0].number("saved_pct") or 0, 1)
    rows = [
        (
            *(_name(one), _setting(one), Cell(units.pct_of(one, "saved"), bar_pct=_bar(one, most))),
            *(units.interval_of(one, "saved") or "", units.pct_of(one, "slowdown"), _remark(one)),
        )
        for one in ranked
    ]
    columns = ("Workload", "Setting", "Energy saved", "90% interval", "Slowdown", "")
    return [
        Block("Saving against slowdown", charts=[overview]),
        Block("Pareto fronts", text, charts=[_chart(one, _name(one), limit) for one in drawn], layout="row"),
        Block("Settings", table=Table(columns, rows, columns[3:5])),
    ]


def _chart(workload: Fields, title: str, limit: float | None) -> Chart:
    points, front = workload.records("points"), workload.records("front")
    x, y = ([row.number(key) for row in front] for key in ("slowdown_pct", "saved_pct"))
    marks: list[Mark] = [
        Line("front", x, y, Colour.POWER),
        _dots("rows", points, Colour.POWER, 0),
        _dots("default", [workload.record("default")], Colour.INK, 0.03),
        _dots("chosen", [workload], Colour.SAVING, 0.15),
    ]
    # Far down the clocks a job can take several times as long, which would squeeze the front into a corner.
    widest = max((value for value in x if value), default=0)
    near = [row for row in points if (row.number("slowdown_pct") or 0) <= max(1.25 * widest, 30, limit or 0)]
    hidden = len(points) - len(near)
    caption = units.listed(
        f"{_setting(workload)}: {units.pct_of(workload, 'saved') or 'unknown'} saved",
        _remark(workload),
        f"{units.counted(hidden, 'slower row')} out of view" if hidden else "",
    )
    x_axis, y_axis = _axes(near, limit, reach=1.2)
    return Chart(title, x_axis, y_axis, [*_too_slow(x_axis, limit), *marks], caption)


def _axes(rows: Sequence[Fields], limit: float | None, reach: float) -> tuple[Axis, Axis]:
    """They show the rows, the default, and `reach` times the limit."""

    def view(key: str, also: float) -> tuple[float, float]:
        values = [0, also, *(row.number(key) or 0 for row in rows)]
        margin = 0.08 * (max(values) - min(values)) or 1
        return min(values) - margin, max(values) + margin

    slowdown = Axis("slowdown", "%", view=view("slowdown_pct", reach * min(limit or 0, 25)))
    return slowdown, Axis("energy saved", "%", view=view("saved_pct", 0))


def _too_slow(slowdown: Axis, limit: float | None) -> list[Spans]:
    edge = slowdown.view[1] if slowdown.view else 0
    return [Spans("too slow", [(limit, edge)])] if limit is not None and limit < edge else []


def _dots(name: str, rows: Sequence[Fields], colour: Colour, weight: float, remarks: Sequence[str] = ()) -> Dots:
    x, y = ([row.number(key) for row in rows] for key in ("slowdown_pct", "saved_pct"))
    remarks = remarks or [_setting(row) for row in rows]
    return Dots(name, x, y, colour, [weight] * len(rows), remarks, "diamond" if name == "chosen" else "circle")


def _noise(workload: Fields) -> list[tuple[str, str | None]]:
    noise = workload.record("noise")
    time, energy = noise.number("time_pct"), noise.number("energy_pct")
    if time is None or energy is None:
        return []
    return [("Noise", f"{time:.2f}% in time, {energy:.2f}% in energy, from {noise.text('from')}")]


def _bar(workload: Fields, most: float) -> float:
    return 100 * max(workload.number("saved_pct") or 0, 0) / most


def _median(workloads: Sequence[Fields], key: str) -> str | None:
    known = [value for one in workloads if (value := one.number(key)) is not None]
    return units.percent(median(known) if known else None)


def _name(workload: Fields) -> str:
    return workload.text("workload") or "unnamed"


def _setting(row: Fields) -> str:
    return words.setting(timeline.knobs(row.record("setting")))


def _remark(workload: Fields) -> str:
    stays = STAYS.get(workload.text("verdict") or "")
    return f"stay at the default: {stays}" if stays else "above the default" * bool(workload.flag("above_default"))
