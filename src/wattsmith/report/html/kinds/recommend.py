"""`recommend`: each workload's front, and the row chosen on it."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from wattsmith.core import words
from wattsmith.core.text import shown
from wattsmith.core.words import counted
from wattsmith.report.html import tradeoff, units
from wattsmith.report.html.kinds import measure
from wattsmith.report.html.parts import (
    Axis,
    Block,
    Cell,
    Chart,
    Colour,
    Dots,
    Headline,
    Labels,
    Line,
    Mark,
    Section,
    Table,
    Tone,
    Values,
)
from wattsmith.report.text.recommend import STAYS
from wattsmith.results.goal import GoalKeys
from wattsmith.results.recommend import Recommendation, RecommendResult, RecommendRow

MAX_CHARTS = 18  # of single workloads; the overview and the table hold every one
MAX_FRONTS = 30  # more lines than this hide the dots
FIGURES = ("Saved", "Slowdown", "Time", "Energy", "Repeats")


def section(result: RecommendResult) -> Section:
    workloads, basis = result["workloads"], measure.basis(result, "measured")
    defaults = list(dict.fromkeys(tradeoff.name(one["default"]) for one in workloads))
    facts = [
        ("GPU", result["gpu"]),
        ("Goal", tradeoff.goal(result, result["host_w"])),
        ("Default", "; ".join(defaults[:3]) + ("; and others" if len(defaults) > 3 else "") or None),
    ]
    alerts: list[tuple[Tone, str]] = [("warn", words.EQUAL_RUNS)] if words.EQUAL_RUNS in result["notes"] else []
    if above := sum(one["above_default"] for one in workloads):
        alerts.append(("warn", f"Overclocking: the setting is above the default for {counted(above, 'workload')}."))
    title, allowed = units.file_name(result["sweep"]) or "Sweep", tradeoff.allowed(result)
    if len(workloads) == 1:
        (one,) = workloads
        headlines = [
            Headline("Energy saved", units.pct_of(one, "saved"), basis, _remark(one), units.interval_of(one, "saved")),
            Headline("Slowdown", units.pct_of(one, "slowdown"), basis, allowed, units.interval_of(one, "slowdown")),
            Headline("Setting", words.setting(one["setting"]), detail=words.params(one["params"]), compared=False),
        ]
        title, facts = f"{_name(one)} in {title}", [*facts, *_noise(one)]
        return Section(title, facts, alerts, headlines, _single(one, result), _answer(result))
    changed = sum(one["verdict"] == "change" for one in workloads)
    headlines = [
        Headline("Energy saved", _median([one["saved_pct"] for one in workloads]), basis, "the median workload"),
        Headline(
            "Slowdown", _median([one["slowdown_pct"] for one in workloads]), basis, units.listed("the median", allowed)
        ),
        Headline("Workloads", f"{len(workloads):,}", detail=f"{changed:,} with a better setting", compared=False),
    ]
    return Section(title, facts, alerts, headlines, _many(workloads, result) if workloads else [], _answer(result))


def _answer(result: RecommendResult) -> str:
    workloads, aim = result["workloads"], f"For the {tradeoff.goal(result, result['host_w'])}"
    changed = [one for one in workloads if one["verdict"] == "change"]
    if not changed:
        return f"{aim}, {_remark(workloads[0]) if len(workloads) == 1 else 'keep every workload at its default'}."
    if len(workloads) == 1:
        (one,) = changed
        return f"{aim}, use {tradeoff.name(one)}: it takes {tradeoff.change(one['saved_pct'], one['slowdown_pct'])}."
    most = tradeoff.most_saved(one["saved_pct"] for one in changed)
    return f"{aim}, change the setting of {len(changed):,} of {len(workloads):,} workloads, to {most}."


def _single(workload: Recommendation, goal: GoalKeys) -> list[Block]:
    chart, front = _chart(workload, "Every row against the default", goal), workload["front"]
    named = list({row["row"]: row for row in (workload, workload["default"], *front, *workload["points"])}.values())
    labels, caption = tradeoff.labels(named)
    chart = replace(chart, marks=[*chart.marks, labels], caption=f"{chart.caption}. {caption}".strip(), height_px=360)
    marked, names = {workload["default"]["row"]: "default", workload["row"]: "chosen"}, tradeoff.columns(front)
    rows = [
        (
            *(*name, units.pct_of(row, "saved"), units.pct_of(row, "slowdown")),
            *(units.seconds(row["time_s"]), units.joules(row["energy_j"])),
            *(units.count(row["repeats"]), marked.get(row["row"], "")),
        )
        for row, *name in zip(front, *names.values(), strict=True)
    ]
    commands = workload["commands"]
    ways = [
        ("For one job", commands["wattsmith"]),
        ("Under Slurm", commands["srun"]),
        ("On GPU 0", " && ".join(commands["apply"])),
        ("To undo that", "; ".join(commands["undo"])),
    ]
    text = "No other row is both faster and more frugal than one on the front."
    blocks = [
        Block("Pareto front", text, charts=[chart]),
        Block("Rows on the front", table=Table((*names, *FIGURES, ""), rows, FIGURES)),
    ]
    if known := [(where, command) for where, command in ways if command]:
        own = f"These set only the GPU. Give the job {words.params(workload['params'])} yourself."
        blocks.append(
            Block("Apply it", own if workload["params"] else "", Table(("Where", "Command"), known, prose=True))
        )
    return blocks


def _many(workloads: Sequence[Recommendation], goal: GoalKeys) -> list[Block]:
    ranked = sorted(workloads, key=lambda one: -one["saved_pct"])
    x_axis, y_axis = _axes(ranked, goal, reach=2 if len(ranked) <= MAX_FRONTS else 1.1)
    marks = tradeoff.bounds(x_axis, goal)
    if len(ranked) <= MAX_FRONTS:
        breaks = [row for one in ranked for row in (*one["front"], None)]
        marks.append(Line("fronts", *_coordinates(breaks), Colour.POWER, "dotted"))
    marks.append(
        _dots("chosen", ranked, Colour.SAVING, 0.02, [f"{_name(one)}: {tradeoff.name(one)}" for one in ranked])
    )
    named = ranked[: tradeoff.MAX_LABELS]
    marks.append(Labels(*_coordinates(named), [shown(_name(one), 24) for one in named]))
    overview = Chart("Every workload's chosen row", x_axis, y_axis, marks, height_px=340)

    count = min(len(ranked), MAX_CHARTS)
    drawn = [ranked[round(at * (len(ranked) - 1) / (count - 1))] for at in range(count)]
    text = "From the largest saving to the smallest."
    if count < len(ranked):
        text += f" These {count} are spread evenly over the {len(ranked):,}. To see another, give recommend --workload."

    top = max(ranked[0]["saved_pct"], 1)
    rows = [
        (
            *(
                _name(one),
                tradeoff.name(one),
                Cell(units.pct_of(one, "saved"), bar_pct=100 * max(one["saved_pct"], 0) / top),
            ),
            *(units.interval_of(one, "saved") or "", units.pct_of(one, "slowdown"), _remark(one)),
        )
        for one in ranked
    ]
    columns = ("Workload", "Setting", "Energy saved", "90% interval", "Slowdown", "")
    return [
        Block("Saving against slowdown", charts=[overview]),
        Block("Settings", table=Table(columns, rows, columns[3:5])),
        Block("Pareto fronts", text, charts=[_chart(one, _name(one), goal) for one in drawn], layout="row"),
    ]


def _chart(workload: Recommendation, title: str, goal: GoalKeys) -> Chart:
    points, front = workload["points"], workload["front"]
    marks: list[Mark] = [
        Line("front", *_coordinates(front), Colour.POWER),
        _dots("rows", points, Colour.POWER, 0),
        _dots("default", [workload["default"]], Colour.INK, 0.03),
        _dots("chosen", [workload], Colour.SAVING, 0.06),
    ]
    # Far down the clocks a job can take several times as long, which would squeeze the front into a corner.
    widest = max((row["slowdown_pct"] for row in front), default=0)
    near = [row for row in points if row["slowdown_pct"] <= max(1.25 * widest, 30, tradeoff.limit_pct(goal))]
    hidden = len(points) - len(near)
    caption = units.listed(
        f"{tradeoff.name(workload)}: {units.pct_of(workload, 'saved') or 'unknown'} saved",
        _remark(workload),
        f"{counted(hidden, 'slower row')} out of view" if hidden else "",
    )
    x_axis, y_axis = _axes(near, goal, reach=1.2)
    return Chart(title, x_axis, y_axis, [*tradeoff.bounds(x_axis, goal), *marks], caption)


def _axes(rows: Sequence[RecommendRow], goal: GoalKeys, reach: float) -> tuple[Axis, Axis]:
    return tradeoff.axes((row["slowdown_pct"] for row in rows), (row["saved_pct"] for row in rows), goal, reach)


def _coordinates(rows: Sequence[RecommendRow | None]) -> tuple[Values, Values]:
    return [row["slowdown_pct"] if row else None for row in rows], [row["saved_pct"] if row else None for row in rows]


def _dots(name: str, rows: Sequence[RecommendRow], colour: Colour, weight: float, remarks: Sequence[str] = ()) -> Dots:
    x, y = _coordinates(rows)
    remarks = remarks or [tradeoff.name(row) for row in rows]
    return Dots(name, x, y, colour, [weight] * len(rows), remarks, "diamond" if name == "chosen" else "circle")


def _noise(workload: Recommendation) -> list[tuple[str, str | None]]:
    match workload["noise"]:
        case {"time_pct": float(time), "energy_pct": float(energy), "from": str(basis)}:
            return [("Noise", f"{time:.2f}% in time, {energy:.2f}% in energy, from {basis}")]
    return []


def _median(values: Sequence[float]) -> str | None:
    return units.percent(median(values)) if values else None


def _name(workload: Recommendation) -> str:
    return workload["workload"] or "unnamed"


def _remark(workload: Recommendation) -> str:
    if stays := STAYS.get(workload["verdict"]):
        return f"stay at the default: {stays}"
    return "above the default" if workload["above_default"] else ""
