"""`landscape`: the proportion of centrality, and the local minima behind it."""

from itertools import cycle

from wattsmith.core.tuning import config_text
from wattsmith.report.html import units
from wattsmith.report.html.kinds.tune import basis, varied_in
from wattsmith.report.html.parts import Axis, Block, Chart, Colour, Dots, Headline, Line, Mark, Section
from wattsmith.store.fields import Fields

COLOURS = (Colour.SLOWDOWN, Colour.SAVING, Colour.POWER, Colour.OTHER)
MAX_LANDSCAPES = 8


def section(result: Fields) -> Section:
    headlines, varied = [], varied_in(result)
    lines: list[Mark] = []
    dots: list[Mark] = []
    for one, colour in zip(result.records("landscapes")[:MAX_LANDSCAPES], cycle(COLOURS), strict=False):
        name = ", by ".join(filter(None, (one.text("objective"), one.text("knobs"))))
        minima, steps = one.records("minima"), one.records("centrality")
        detail = f"{units.count(one.number('minimum_count'))} local minima"
        headlines.append(Headline(f"Tuning for {name}", one.text("difficulty"), basis(result), detail))
        lines.append(Line(name, _column(steps, "within_pct"), _column(steps, "proportion", 100), colour))
        remarks = [config_text(minimum.record("config").values, varied) for minimum in minima]
        x, y = _column(minima, "gap_pct"), _column(minima, "centrality", 100)
        dots.append(Dots(name, x, y, colour, [0.1] * len(x), remarks))
    far = "Distance from the optimum"
    charts = [
        Chart("Proportion of centrality", Axis(far, "%"), Axis("Within it", "%", view=(0, 102)), lines, height_px=320),
        Chart(
            "Local minima", Axis(far, "%", view=(-2, 60)), Axis("Centrality", "%", from_zero=True), dots, height_px=320
        ),
    ]
    text = "A minimum's centrality is roughly the chance that a descent ends there. Higher and sooner is easier."
    facts = [
        ("Source", result.text("source")),
        ("Device", result.text("device")),
        ("Configurations", units.count(result.number("configuration_count"))),
    ]
    block = Block("How hard it is to tune", text, charts=charts, layout="row")
    return Section(f"Landscape of {result.text('kernel') or 'a kernel'}", facts, [], headlines, [block])


def _column(rows: list[Fields], key: str, scale: float = 1) -> list[float | None]:
    return [value and scale * value for value in (row.number(key) for row in rows)]
