"""`model explain`: what drives power, and the figures behind that."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median
from typing import Literal

from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.text import shown
from wattsmith.core.words import counted, quantity
from wattsmith.report.html import units
from wattsmith.report.html.kinds.measure import basis
from wattsmith.report.html.parts import (
    Axis,
    Bars,
    Block,
    Branch,
    Chart,
    Colour,
    Dots,
    Headline,
    Heat,
    Labels,
    Line,
    Mark,
    Section,
    Tone,
    bar_chart,
)
from wattsmith.report.text.explain import MODELS, held_out
from wattsmith.results.explain import CounterImportance, ExplainedWorkload, ExplainResult, TreeNode
from wattsmith.store.schema import convert_result

Counters = Mapping[str, CounterImportance]
Coordinate = Literal["x", "y", "power_w", "forest_w", "blend_w"]

MAX_BARS, MAX_CURVES, MAX_LABELS, MAX_DEPTH = 10, 6, 15, 6
OFF_CHART = 2  # an error over this many times the mean's runs off its chart
BLEND = (
    "The blend averages models of idle power plus a cost for each kind of activity, "
    "and takes in ridge regression or the forest where they beat those."
)
TONES: dict[str, Tone] = {"none": "bad", "weak": "warn"}


def section(result: ExplainResult) -> Section:
    counters = {counter["counter"]: counter for counter in result["counters"]}
    cautions, tone = result["cautions"], TONES.get(result["trust"])
    blocks = [
        Block("What drives power", "Predicted, with the other counters as they were.", bullets=result["findings"]),
        Block("How far to trust that", bullets=cautions),
        _importance(list(counters.values())[:MAX_BARS], len(counters)),
        _dependence(result, counters),
        _surfaces(result, counters),
        _map(result),
        _errors(result),
    ]
    with suppress(BadInput):  # a damaged tree is left out
        text = "The mean power in each branch. It is easier to read than the forest, and usually less accurate."
        blocks.append(Block("One tree", text, tree=_branch(result["tree"], "All", counters)))
    facts = [("GPU", result["gpu"]), ("Setting", words.setting(result["default"]) if result["default"] else None)]
    return Section(
        f"Power in {units.file_name(result['sweep']) or 'a sweep'}",
        facts,
        [(tone, cautions[0])] if tone and cautions else [],
        _headlines(result),
        [block for block in blocks if block.bullets or block.charts or block.tree],
        _answer(result),
    )


def _answer(result: ExplainResult) -> str:
    if result["trust"] == "none":  # which says nothing of the blend
        return "The forest predicts power no better than the mean does, so its ranking of counters means nothing."
    if not result["findings"]:
        return "The result has no findings."
    return f"{result['findings'][0].rstrip('.')}{', on weak evidence' if result['trust'] == 'weak' else ''}."


def _headlines(result: ExplainResult) -> list[Headline]:
    models = {model["model"]: model for model in result["models"]}
    headlines = []
    for name in ("blend", "forest", "mean"):
        if model := models.get(name):
            error, (low, high) = units.percent(model["error_pct"]), model["error_interval_pct"]
            detail, interval = "on programs held out", f"{low:.1f} to {high:.1f}%"
            headlines.append(Headline(f"Error of the {name}", error, basis(result, "measured"), detail, interval))
    sizes = f"{counted(len(result['workloads']), 'workload')} of {result['program_count']:,} programs"
    return [*headlines, Headline("Trust", result["trust"], detail=sizes)]


def _meaning(name: str, counters: Counters) -> str:
    return shown((name in counters and counters[name]["meaning"]) or name or "unknown", 45)


def _unit(name: str, counters: Counters) -> str:
    return (name in counters and counters[name]["unit"]) or ""


def _axis(name: str, counters: Counters, values: Sequence[float]) -> Axis:
    view = (min(values), max(values)) if len(set(values)) > 1 else None
    return Axis(shown(name or "unknown", 30), _unit(name, counters), view=view)


def _importance(counters: Sequence[CounterImportance], total: int) -> Block:
    labels = [shown(counter["meaning"] or counter["counter"] or "unknown", 45) for counter in counters]
    rises, splits = [one["shuffle_rise_pct"] for one in counters], [one["split_importance"] for one in counters]
    charts = [
        bar_chart(
            "By shuffling",
            Axis("Rise in squared error", "%", from_zero=True),
            Bars("out of the bag", labels, rises, Colour.POWER),
            "How much worse the trees predict programs that they never saw, once the counter is shuffled.",
        ),
        bar_chart(
            "By splits",
            Axis("Squared error removed, the most being 100", "", from_zero=True),
            Bars("in the bag", labels, splits, Colour.OTHER),
            "It flatters counters with many values, even useless ones.",
        ),
    ]
    text = f"The first {len(counters)} of {total:,} counters." if total > len(counters) else ""
    return Block("Importance", text, charts=charts if counters else [], layout="row")


def _dependence(result: ExplainResult, counters: Counters) -> Block:
    curves = result["dependence"][:MAX_CURVES]
    known = [power for curve in curves for power in curve["power_w"]]
    low, high = min(known, default=0), max(known, default=0)
    y = Axis("Power", "W", view=(low - (high - low) / 12, high + (high - low) / 12) if high > low else None)
    charts = []
    for curve in curves:
        name, x = curve["counter"], curve["x"]
        driver = name in counters and counters[name]["driver"]
        label, power_w = "predicted" if driver else "predicted; no proven driver", curve["power_w"]
        line = Line(label, x, power_w, Colour.POWER, "solid" if driver else "dotted")
        charts.append(Chart(_meaning(name, counters), _axis(name, counters, x), y, [line], height_px=190))
    text = "The forest's mean prediction when every workload is given the same value of one counter."
    return Block("Dependence on one counter", text, charts=charts, layout="row")


def _surfaces(result: ExplainResult, counters: Counters) -> Block:
    charts = []
    for surface in result["surfaces"][:MAX_CURVES]:
        names, x, y = surface["counters"], surface["x"], surface["y"]
        heat = Heat("predicted", x, y, [row["power_w"] for row in surface["rows"]], "W", Colour.POWER)
        verdict = "They interact." if surface["interacts"] else "No interaction is shown."
        missed = units.watts(surface["interaction_w"])
        caption = f"{verdict} Two separate curves miss this surface by {missed} (RMS)."
        title = " and ".join(_meaning(name, counters) for name in names)
        axes = _axis(names[0], counters, x), _axis(names[1], counters, y)
        charts.append(Chart(title, *axes, [heat], caption, height_px=300))
    text = "Among the leading counters, the pairs whose effects depend most on each other."
    return Block("Dependence on two counters", text, charts=charts, layout="row")


def _dots(name: str, workloads: Sequence[ExplainedWorkload], x: Coordinate, y: Coordinate, colour: Colour) -> Dots:
    remarks = [f"{one['workload']}: {units.watts(one['power_w'])}" for one in workloads]
    weights = [min(0.03, 1 / len(workloads)) for _ in workloads]
    return Dots(name, [one[x] for one in workloads], [one[y] for one in workloads], colour, weights, remarks)


def _map(result: ExplainResult) -> Block:
    workloads = sorted(result["workloads"], key=lambda one: one["power_w"])
    marks: list[Mark] = []
    for at, colour in enumerate((Colour.POWER, Colour.OTHER, Colour.SLOWDOWN)):
        if third := workloads[len(workloads) * at // 3 : len(workloads) * (at + 1) // 3]:
            low, high = (units.watts(one["power_w"]) for one in (third[0], third[-1]))
            marks.append(_dots(f"{low} to {high}", third, "x", "y", colour))
    share = result["map_shows_pct"]
    caption = f"The plane shows {share:.0f}% of the spread. " if share else ""
    if isolated := [one for one in workloads if one["isolated"]]:
        marks.append(replace(_dots("isolated", isolated, "x", "y", Colour.INK), style="diamond"))
        caption += "An isolated workload is unlike any other program, wherever it falls here."
    axes = Axis("First coordinate", ""), Axis("Second coordinate", "")
    chart = Chart("Workloads", *axes, [*marks, _names(workloads)], caption.strip(), height_px=380, to_scale=True)
    text = "Workloads that the trees put in the same leaves lie together, and draw power for like reasons."
    return Block("Proximity", text, charts=[chart] if marks else [], layout="column")


def _names(workloads: Sequence[ExplainedWorkload]) -> Labels:
    """The most isolated first."""
    named = sorted(workloads, key=lambda one: one["proximity"])[:MAX_LABELS]
    texts = [shown(one["workload"] or "unknown", 16) for one in named]
    return Labels([one["x"] for one in named], [one["y"] for one in named], texts)


def _errors(result: ExplainResult) -> Block:
    errors = {model["model"]: model["error_pct"] for model in result["models"]}
    charts = []
    if known := list(errors.values()):
        labels = [f"{MODELS.get(name, name)}: {units.percent(error)}" for name, error in errors.items()]
        edge = OFF_CHART * (errors.get("mean") or median(known))
        x = Axis("Mean absolute error", "%", from_zero=True, view=(0, edge) if max(known) > edge > 0 else None)
        charts.append(bar_chart("Error", x, Bars("held out", labels, known, Colour.INK)))
    workloads = result["workloads"]
    if powers := [one["power_w"] for one in workloads]:
        ends = [min(powers), max(powers)]
        marks: list[Mark] = [
            Line("exact", ends, ends, Colour.INK, "dotted"),
            _dots("forest", workloads, "power_w", "forest_w", Colour.OTHER),
            _dots("blend", workloads, "power_w", "blend_w", Colour.POWER),
        ]
        x = Axis(f"{basis(result, 'measured').capitalize()} power", "W")
        charts.append(Chart("Each workload", x, Axis("Predicted power", "W"), marks, height_px=252))
    return Block("Held-out error", f"Holding out {held_out(result)}. {BLEND}", charts=charts, layout="row")


def _branch(node: TreeNode, text: str, counters: Counters, depth: int = 0) -> Branch:
    name, threshold, branches = node["counter"] or "", node["threshold"], []
    if threshold is not None and depth < MAX_DEPTH:
        split = quantity(threshold, _unit(name, counters))
        for child, sign in ((node["below"], "≤"), (node["above"], ">")):
            label = f"{_meaning(name, counters)} {sign} {split}"
            branches.append(_branch(convert_result(child, TreeNode, "the tree"), label, counters, depth + 1))
    return Branch(text, units.watts(node["power_w"]), counted(node["workload_count"], "workload"), branches)
