"""`model explain`: what drives power, and the figures behind that."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from statistics import median

from wattsmith.core import explanation, words
from wattsmith.core.text import shown
from wattsmith.report.html import timeline, units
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
    Values,
)
from wattsmith.store.fields import Fields

Counters = Mapping[str | None, Fields]

MAX_BARS, MAX_CURVES, MAX_LABELS, DEEPEST = 10, 6, 15, 6
LABEL_WIDTH, LABEL_HEIGHT = 0.33, 0.06  # in the map's units, in which no two workloads are more than 1 apart
WILD = 2  # an error over this many times the mean's runs off its chart
BLEND = (
    "The blend averages models of idle power plus a cost for each kind of activity, "
    "and takes in ridge regression or the forest where they beat those."
)
TONES: dict[str | None, Tone] = {"none": "bad", "weak": "warn"}


def section(result: Fields) -> Section:
    counters = {counter.text("counter"): counter for counter in result.records("counters")}
    cautions, tone = result.texts("cautions"), TONES.get(result.text("trust"))
    blocks = [
        Block(
            "What drives power", "Predicted, with the other counters as they were.", bullets=result.texts("findings")
        ),
        Block("How far to trust that", bullets=cautions),
        _importance(list(counters.values())[:MAX_BARS], len(counters)),
        _dependence(result, counters),
        _surfaces(result, counters),
        _map(result),
        _errors(result),
    ]
    if (root := result.record("tree")).values:
        text = "The mean power in each branch. It is easier to read than the forest, and usually less accurate."
        blocks.append(Block("One tree", text, tree=_branch(root, "All", counters)))
    default = result.record("default")
    facts = [
        ("GPU", result.text("gpu")),
        ("Setting", words.setting(timeline.knobs(default)) if default.values else None),
    ]
    return Section(
        f"Power in {PurePath(result.text('sweep') or 'a sweep').name}",
        facts,
        [(tone, cautions[0])] if tone and cautions else [],
        _headlines(result),
        [block for block in blocks if block.bullets or block.charts or block.tree],
    )


def _headlines(result: Fields) -> list[Headline]:
    models = {model.text("model"): model for model in result.records("models")}
    headlines = []
    for name, label in (
        ("blend", "Error of the blend"),
        ("forest", "Error of the forest"),
        ("mean", "Error of the mean"),
    ):
        if model := models.get(name):
            ends = model.interval("error_interval_pct")
            interval = ends and f"{ends[0]:.1f} to {ends[1]:.1f}%"
            error = units.percent(model.number("error_pct"))
            headlines.append(Headline(label, error, basis(result, "measured"), "on programs held out", interval))
    programs = result.number("program_count")
    sizes = programs and f"{units.counted(len(result.records('workloads')), 'workload')} of {programs:,.0f} programs"
    return [*headlines, Headline("Trust", result.text("trust"), detail=sizes or "")]


def _meaning(name: str | None, counters: Counters) -> str:
    return shown((name in counters and counters[name].text("meaning")) or name or "unknown", 45)


def _unit(name: str | None, counters: Counters) -> str:
    return (name in counters and counters[name].text("unit")) or ""


def _axis(name: str | None, counters: Counters, values: Values) -> Axis:
    known = [value for value in values if value is not None]
    view = (min(known), max(known)) if len(set(known)) > 1 else None
    return Axis(shown(name or "unknown", 30), _unit(name, counters), view=view)


def _bars(title: str, x: Axis, bars: Bars, caption: str) -> Chart:
    return Chart(title, x, Axis("", ""), [bars], caption, height_px=60 + 32 * len(bars.labels))


def _importance(counters: Sequence[Fields], total: int) -> Block:
    labels = [shown(counter.text("meaning") or counter.text("counter") or "unknown", 45) for counter in counters]
    rises, splits = ([counter.number(key) for counter in counters] for key in ("shuffle_rise_pct", "split_importance"))
    charts = [
        _bars(
            "By shuffling",
            Axis("Rise in squared error", "%", from_zero=True),
            Bars("out of the bag", labels, rises, Colour.POWER),
            "How much worse the trees predict programs that they never saw, once the counter is shuffled.",
        ),
        _bars(
            "By splits",
            Axis("Squared error removed, the most being 100", "", from_zero=True),
            Bars("in the bag", labels, splits, Colour.OTHER),
            "It flatters counters with many values, even useless ones.",
        ),
    ]
    text = f"The first {len(counters)} of {total:,} counters." if total > len(counters) else ""
    return Block("Importance", text, charts=charts if counters else [], layout="row")


def _dependence(result: Fields, counters: Counters) -> Block:
    curves = result.records("dependence")[:MAX_CURVES]
    known = [power for curve in curves for power in curve.numbers("power_w") if power is not None]
    low, high = min(known, default=0), max(known, default=0)
    y = Axis("Power", "W", view=(low - (high - low) / 12, high + (high - low) / 12) if high > low else None)
    charts = []
    for curve in curves:
        name, x = curve.text("counter"), curve.numbers("x")
        driver = name in counters and counters[name].flag("driver")
        label, power_w = "predicted" if driver else "predicted; no proven driver", curve.numbers("power_w")
        line = Line(label, x, power_w, Colour.POWER, "solid" if driver else "dotted")
        charts.append(Chart(_meaning(name, counters), _axis(name, counters, x), y, [line], height_px=190))
    text = "The forest's mean prediction when every workload is given the same value of one counter."
    return Block("Dependence on one counter", text, charts=charts, layout="row")


def _surfaces(result: Fields, counters: Counters) -> Block:
    charts = []
    for surface in result.records("surfaces")[:MAX_CURVES]:
        if len(names := surface.texts("counters")) != 2:
            continue
        x, y = surface.numbers("x"), surface.numbers("y")
        heat = Heat("predicted", x, y, [row.numbers("power_w") for row in surface.records("rows")], "W", Colour.POWER)
        verdict = "They interact." if surface.flag("interacts") else "No interaction is shown."
        missed = units.watts(surface.number("interaction_w"))
        caption = f"{verdict} Two separate curves miss this surface by {missed} (RMS)." if missed else ""
        title = " and ".join(_meaning(name, counters) for name in names)
        axes = _axis(names[0], counters, x), _axis(names[1], counters, y)
        charts.append(Chart(title, *axes, [heat], caption, height_px=300))
    text = "Among the leading counters, the pairs whose effects depend most on each other."
    return Block("Dependence on two counters", text, charts=charts, layout="row")


def _dots(name: str, workloads: Sequence[Fields], x: str, y: str, colour: Colour) -> Dots:
    remarks = [f"{one.text('workload')}: {units.watts(one.number('power_w')) or 'unknown'}" for one in workloads]
    places = ([one.number(key) for one in workloads] for key in (x, y))
    return Dots(name, next(places), next(places), colour, [min(0.03, 1 / len(workloads)) for _ in workloads], remarks)


def _map(result: Fields) -> Block:
    workloads = sorted(result.records("workloads"), key=lambda one: one.number("power_w") or 0)
    marks: list[Mark] = []
    for at, colour in enumerate((Colour.POWER, Colour.OTHER, Colour.SLOWDOWN)):
        if third := workloads[len(workloads) * at // 3 : len(workloads) * (at + 1) // 3]:
            low, high = (units.watts(one.number("power_w")) or "unknown" for one in (third[0], third[-1]))
            marks.append(_dots(f"{low} to {high}", third, "x", "y", colour))
    share = result.number("map_shows_pct")
    caption = f"The plane shows {share:.0f}% of the spread. " if share else ""
    if isolated := [one for one in workloads if one.flag("isolated")]:
        marks.append(replace(_dots("isolated", isolated, "x", "y", Colour.INK), style="diamond"))
        caption += "An isolated workload is unlike any other program, wherever it falls here."
    axes = Axis("First coordinate", ""), Axis("Second coordinate", "")
    chart = Chart("Workloads", *axes, [*marks, _names(workloads)], caption.strip(), height_px=380, to_scale=True)
    text = "Workloads that the trees put in the same leaves lie together, and draw power for like reasons."
    return Block("Proximity", text, charts=[chart] if marks else [], layout="column")


def _names(workloads: Sequence[Fields]) -> Labels:
    """As many as have room, from the loneliest on."""
    named: dict[tuple[float, float], str] = {}
    for workload in sorted(workloads, key=lambda one: one.number("proximity") or 0):
        x, y = workload.number("x"), workload.number("y")
        if x is None or y is None or len(named) == MAX_LABELS:
            continue
        if all(abs(x - other_x) > LABEL_WIDTH or abs(y - other_y) > LABEL_HEIGHT for other_x, other_y in named):
            named[x, y] = shown(workload.text("workload") or "unknown", 16)
    return Labels([x for x, _ in named], [y for _, y in named], list(named.values()))


def _errors(result: Fields) -> Block:
    errors = {model.text("model") or "unknown": model.number("error_pct") for model in result.records("models")}
    charts = []
    if known := [error for error in errors.values() if error is not None]:
        labels = [
            f"{explanation.MODELS.get(name, name)}: {units.percent(errors[name]) or 'unknown'}" for name in errors
        ]
        edge = WILD * (errors.get("mean") or median(known))
        x = Axis("Mean absolute error", "%", from_zero=True, view=(0, edge) if max(known) > edge > 0 else None)
        charts.append(_bars("Error", x, Bars("held out", labels, list(errors.values()), Colour.INK), ""))
    workloads = result.records("workloads")
    if powers := [power for one in workloads if (power := one.number("power_w")) is not None]:
        ends = [min(powers), max(powers)]
        marks: list[Mark] = [
            Line("exact", ends, ends, Colour.INK, "dotted"),
            _dots("forest", workloads, "power_w", "forest_w", Colour.OTHER),
            _dots("blend", workloads, "power_w", "blend_w", Colour.POWER),
        ]
        x = Axis(f"{basis(result, 'measured').capitalize()} power", "W")
        charts.append(Chart("Each workload", x, Axis("Predicted power", "W"), marks, height_px=252))
    programs, folds = result.number("program_count"), result.number("fold_count")
    text = f"Holding out {explanation.held_out(programs, folds)}." if programs and folds else ""
    return Block("Held-out error", f"{text} {BLEND}".strip(), charts=charts, layout="row")


def _branch(node: Fields, text: str, counters: Counters, depth: int = 0) -> Branch:
    name, threshold, count = node.text("counter"), node.number("threshold"), node.number("workload_count")
    branches = []
    if threshold is not None and depth < DEEPEST:
        split = explanation.quantity(threshold, _unit(name, counters))
        branches = [
            _branch(node.record(side), f"{_meaning(name, counters)} {sign} {split}", counters, depth + 1)
            for side, sign in (("below", "≤"), ("above", ">"))
        ]
    detail = units.counted(round(count), "workload") if count else ""
    return Branch(text, units.watts(node.number("power_w")), detail, branches)
