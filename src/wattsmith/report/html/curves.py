"""The curves that the governor learnt: saving and slowdown against the knob, for each phase of the job."""

from itertools import cycle
from typing import Literal, NamedTuple

from wattsmith.core import words
from wattsmith.core.setting import KnobKey
from wattsmith.report.html import units
from wattsmith.report.html.parts import Axis, Band, Block, Chart, Colour, Dots, Level, Line, Mark
from wattsmith.results.run import PhaseCurve, PhasePoint, RunResult

SIGNALS = words.SIGNALS | {"marks": "the job's steps"}  # the governor does not know how they were counted
MAX_PHASES = 8
BUDGETS_IN_VIEW = 4  # the lowest clocks cost so much time that the whole curve would flatten the part that matters
AXES: dict[KnobKey, tuple[str, str]] = {
    "core_mhz": ("Core clock", "MHz"),
    "power_limit_w": ("Power limit", "W"),
    "mem_mhz": ("Memory clock", "MHz"),
}
STYLES: tuple[Literal["solid", "dashed", "dotted"], ...] = ("solid", "dashed", "dotted")
LEGEND = (
    "Lines are the governor's estimates. A dot is a setting that was tried, and grows with the time spent there. "
    "The budget is for the whole job, so a dot may lie above it."
)


class _Point(NamedTuple):
    x: float
    record: PhasePoint


def blocks(result: RunResult) -> list[Block]:
    curves = result["curves"]
    if not curves:
        return [Block("The curve learnt", "This result holds none.")] if result.get("steered") else []
    limits_w = [gpu.get("power_limit_w") for gpu in result["devices"] if gpu.get("steered")]
    drawn = []
    for at, curve in enumerate(curves[:MAX_PHASES], 1):
        charts = _charts(curve, result["max_slowdown_pct"], next(iter(limits_w), None))
        title = "The curve learnt" + (f": phase {at} of {len(curves)}" if len(curves) > 1 else "")
        text = f"{_about(curve)} {LEGEND if at == 1 else ''}" if charts else "This phase has no points to draw."
        drawn.append(Block(title, text.strip(), charts=charts, layout="row"))
    if len(curves) > MAX_PHASES:
        drawn.append(Block("Shorter phases", f"The result holds {len(curves) - MAX_PHASES:,} more, not drawn here."))
    return drawn


def _about(curve: PhaseCurve) -> str:
    length, signal = units.seconds(curve["duration_s"]), curve["signal"]
    speed = f"Its speed came from {SIGNALS.get(signal, signal)}." if signal else ""
    if signal == "none":
        speed = "With no signal, it is taken to slow as much as its clock does."
    return f"It lasted {length}. {speed}" if length else speed


def _points(curve: PhaseCurve, found_limit_w: float | None) -> tuple[KnobKey, list[_Point]]:
    """The knob that was turned, and the points that have a place on its axis."""
    turned = [knob for knob in AXES if any(record["setting"][knob] for record in curve["points"])]
    knob = turned[0] if turned else "core_mhz"
    points = []
    for record in curve["points"]:
        found = {"core_mhz": record["core_mhz"], "power_limit_w": found_limit_w}.get(knob)
        if x := record["setting"][knob] or found:
            points.append(_Point(x, record))
    return knob, sorted(points, key=lambda point: point.x)


def _charts(curve: PhaseCurve, budget_pct: float | None, found_limit_w: float | None) -> list[Chart]:
    knob, points = _points(curve, found_limit_w)
    if not points:
        return []
    levels: dict[float | None, list[_Point]] = {}
    for point in points:
        levels.setdefault(None if knob == "mem_mhz" else point.record["setting"]["mem_mhz"], []).append(point)
    levels = dict(sorted(levels.items(), key=lambda level: (level[0] is not None, -(level[0] or 0))))

    saving = _marks(levels, "saved_pct", Colour.SAVING)
    slowdown = [*map(_band, levels.values()), *_marks(levels, "slowdown_pct", Colour.SLOWDOWN)]
    if budget_pct is not None:
        slowdown.append(Level(f"budget, {budget_pct:g}%", budget_pct))

    near = _in_view(points, budget_pct)
    x = Axis(*AXES[knob], view=_padded([point.x for point in near], 0.05))
    saved = Axis("Energy saved", "%", view=_padded([0, *(point.record["saved_pct"] for point in near)], 0.12))
    slowed = Axis(
        "Slowdown", "%", view=_padded([0, budget_pct, *(point.record["slowdown_pct"] for point in near)], 0.12)
    )
    return [Chart("Saving", x, saved, saving), Chart("Slowdown", x, slowed, slowdown)]


def _in_view(points: list[_Point], budget_pct: float | None) -> list[_Point]:
    if not budget_pct:
        return points
    max_pct = BUDGETS_IN_VIEW * budget_pct
    near = [point for point in points if point.record["time_pct"] or point.record["slowdown_pct"] <= max_pct]
    return near if len({point.x for point in near}) > 2 else points


def _padded(values: list[float | None], share: float) -> tuple[float, float] | None:
    known = [value for value in values if value is not None]
    low, high = min(known), max(known)
    return (low - share * (high - low), high + share * (high - low)) if high > low else None


def _band(points: list[_Point]) -> Mark:
    low, high = zip(*(point.record["slowdown_interval_pct"] for point in points), strict=True)
    return Band("90% interval", [point.x for point in points], low, high, Colour.SLOWDOWN)


def _marks(
    levels: dict[float | None, list[_Point]], figure: Literal["saved_pct", "slowdown_pct"], colour: Colour
) -> list[Mark]:
    marks: list[Mark] = []
    for (mem_mhz, points), style in zip(levels.items(), cycle(STYLES)):
        name = f"memory {mem_mhz:g} MHz" if mem_mhz else "memory as found" if len(levels) > 1 else "estimate"
        marks.append(
            Line(name, [point.x for point in points], [point.record[figure] for point in points], colour, style)
        )

    def dots(name: str, points: list[_Point], colour: Colour, style: Literal["circle", "diamond"]) -> list[Mark]:
        x, y = [point.x for point in points], [point.record[figure] for point in points]
        records = [point.record for point in points]
        remarks = [f"{words.setting(one['setting'])}: {one['time_pct']:.1f}% of the phase" for one in records]
        return [Dots(name, x, y, colour, [one["time_pct"] / 100 for one in records], remarks, style)] if points else []

    every = [point for points in levels.values() for point in points]
    as_found = [point for point in every if not any(point.record["setting"].values())]
    tried = [point for point in every if point.record["time_pct"] and any(point.record["setting"].values())]
    return [*marks, *dots("tried", tried, Colour.SETTING, "circle"), *dots("as found", as_found, Colour.INK, "diamond")]
