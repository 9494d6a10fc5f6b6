"""`calibrate`: the power model against its readings, and the energy that follows from it."""

from wattsmith.report.html import units
from wattsmith.report.html.kinds.sweep import trial_alerts
from wattsmith.report.html.parts import Axis, Block, Chart, Colour, Dots, Headline, Line, Mark, Section, Spans
from wattsmith.results.calibrate import CalibrateResult


def section(result: CalibrateResult) -> Section:
    clocks = [mhz for mhz in result["clocks_mhz"] if mhz]
    worth = f"worth tuning: {', '.join(f'{mhz:g}' for mhz in clocks)} MHz" if clocks else ""
    ridge = _mhz(result["ridge_mhz"])
    headlines = [
        Headline("Ridge", ridge, "estimated", "the voltage rises above it" if ridge else "not within this sweep"),
        Headline("Best clock", _mhz(result["best_mhz"]), "estimated", worth),
        Headline("Error of the fit", f"{result['error_pct']:.2f}%", result["basis"]),
    ]
    alerts = trial_alerts(result.get("restored", True))
    facts = [("Source", units.file_name(result["source"])), ("Work", result["work"])]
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
    best = _mhz(result["best_mhz"]) or "an unknown clock"
    answer = f"Work that the core bounds is estimated to take the least energy at {best}."
    return Section(f"Calibration of {result['gpu'] or 'a GPU'}", facts, alerts, headlines, [block], answer)


def _mhz(mhz: float | None) -> str | None:
    return f"{mhz:g} MHz" if mhz else None


def _marks(result: CalibrateResult, per_ghz: bool) -> list[Mark]:
    def series(points: list[tuple[float, float | None]]) -> tuple[list[float], list[float | None]]:
        if per_ghz:
            points = [(mhz, power_w / (mhz / 1000) if power_w and mhz >= 1 else None) for mhz, power_w in points]
        return [mhz for mhz, _ in points], [value for _, value in points]

    fitted = series([(one["core_mhz"], one["fitted_w"]) for one in result["curve"]])
    marks: list[Mark] = [Line("Fitted", *fitted, Colour.POWER)]
    for name, colour, reached in (("Readings", Colour.INK, True), ("Clock not reached", Colour.SETTING, False)):
        if some := [one for one in result["points"] if one["reached"] == reached]:
            readings = series([(one["achieved_mhz"] or one["core_mhz"], one["power_w"]) for one in some])
            remarks = [f"{units.count(one['core_mhz'])} MHz asked for" for one in some]
            marks.append(Dots(name, *readings, colour, [0.2] * len(some), remarks))
    return marks
