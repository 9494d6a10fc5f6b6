"""`calibrate`: the power model against its readings, and the energy that follows from it."""

from wattsmith.report.html import units
from wattsmith.report.html.kinds.run import NOT_RESTORED
from wattsmith.report.html.kinds.tune import basis
from wattsmith.report.html.parts import Axis, Block, Chart, Colour, Dots, Headline, Line, Mark, Section, Spans, Tone
from wattsmith.store.fields import Fields


def section(result: Fields) -> Section:
    clocks = [mhz for mhz in result.numbers("clocks_mhz") if mhz]
    worth = f"worth tuning: {', '.join(f'{mhz:g}' for mhz in clocks)}"
    error_pct = result.number("error_pct")
    headlines = [
        Headline("Ridge", _mhz(result.number("ridge_mhz")), "estimated", "the voltage rises above it"),
        Headline("Best clock", _mhz(result.number("best_mhz")), "estimated", worth),
        Headline("Error of the fit", None if error_pct is None else f"{error_pct:.2f}%", basis(result)),
    ]
    alerts: list[tuple[Tone, str]] = [("bad", NOT_RESTORED)] * (result.flag("restored") is False)
    facts = [("Source", result.text("source")), ("Work", result.text("work"))]
    shaded: list[Mark] = [Spans("Worth tuning", [(min(clocks), max(clocks))], Colour.SAVING)] if clocks else []
    charts = [
        Chart(
            title,
            Axis("Core clock", "MHz"),
            Axis(title.split()[0], unit, from_zero=True),
            [*shaded, *_marks(result, per_ghz)],
        )
        for title, unit, per_ghz in (("Power", "W", False), ("Energy of a billion cycles", "J", True))
    ]
    text = "Against the clock that ran. Work that the core bounds takes a fixed number of cycles."
    block = Block("The power model", text, charts=charts, layout="row")
    return Section(f"Calibration of {result.text('gpu') or 'a GPU'}", facts, alerts, headlines, [block])


def _mhz(mhz: float | None) -> str | None:
    return f"{mhz:g} MHz" if mhz else None


def _marks(result: Fields, per_ghz: bool) -> list[Mark]:
    def series(points: list[Fields], key: str) -> tuple[list[float | None], list[float | None]]:
        clocks = [one.number("achieved_mhz") or one.number("core_mhz") for one in points]
        watts = zip(clocks, (one.number(key) for one in points), strict=True)
        return clocks, [power_w and mhz and power_w / (mhz / 1000 if per_ghz else 1) for mhz, power_w in watts]

    points = result.records("points")
    marks: list[Mark] = [Line("Fitted", *series(result.records("curve"), "fitted_w"), Colour.POWER)]
    for name, colour, reached in (("Readings", Colour.INK, True), ("Clock not reached", Colour.SETTING, False)):
        if some := [one for one in points if (one.flag("reached") is not False) == reached]:
            remarks = [f"{units.count(one.number('core_mhz'))} MHz asked for" for one in some]
            marks.append(Dots(name, *series(some, "power_w"), colour, [0.2] * len(some), remarks))
    return marks
