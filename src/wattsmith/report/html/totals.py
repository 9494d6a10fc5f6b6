"""The totals of many jobs, for the page and the terminal alike."""

from collections import Counter
from collections.abc import Callable, Sequence

from wattsmith.core import words
from wattsmith.report.html import units
from wattsmith.report.html.parts import Basis, Block, Headline, Section, Table
from wattsmith.store.fields import Fields

MAX_ROWS = 200
MAX_NAME = 60
LEFT_OUT = {
    "simulated": "as simulated",
    "copy": "as given twice",
    "merged": "as one node's part of a job whose result is here",
}
FIGURES = ("Runs", "Time", "kWh", "Cost", "kg CO₂", "Saved kWh", "Saved")


def section(totals: Fields, most_rows: int = MAX_ROWS) -> Section:
    whole = totals.record("all")
    return Section(
        f"Totals of {units.counted(round(whole.number('runs') or 0), 'run')}",
        headlines=_headlines(whole, bool(totals.flag("simulated"))),
        blocks=[
            _block("By user", totals.records("users"), ("User",), most_rows),
            _block("By job", totals.records("jobs"), ("Job", "User"), most_rows),
        ],
    )


def notes(totals: Fields) -> list[str]:
    reasons = Counter(one.text("reason") or "" for one in totals.records("left_out"))
    left_out = [f"{units.counted(count, 'result')} {LEFT_OUT.get(why, why)}" for why, count in reasons.items()]
    return [*totals.texts("notes"), *([f"Left out: {units.listed(*left_out)}."] if left_out else [])]


def _headlines(whole: Fields, simulated: bool) -> list[Headline]:
    measured: Basis = "simulated" if simulated else "measured"
    saved_kwh, saved_runs = whole.number("saved_kwh"), round(whole.number("saved_runs") or 0)
    return [
        Headline("Electricity", _sum(whole, "total_kwh", lambda kwh: f"{words.figure(kwh)} kWh"), measured),
        Headline("Cost", _sum(whole, "cost", words.figure)),
        Headline("CO₂", _sum(whole, "co2_g", lambda grams: f"{_kilos(grams)} kg")),
        Headline(
            "Energy saved",
            units.pct_of(whole, "saved"),
            "simulated" if simulated else "estimated",
            "" if saved_kwh is None else f"{words.figure(saved_kwh)} kWh, over {units.counted(saved_runs, 'run')}",
            units.interval_of(whole, "saved"),
        ),
    ]


def _block(title: str, groups: Sequence[Fields], names: Sequence[str], most_rows: int) -> Block:
    rows = [[*(_name(group.text(name.lower())) for name in names), *_figures(group)] for group in groups[:most_rows]]
    cut = f"The {most_rows} of {len(groups):,} that used most. --json has them all." if len(groups) > most_rows else ""
    return Block(title, cut, Table((*names, *FIGURES), rows, FIGURES))


def _figures(group: Fields) -> list[str | None]:
    saved_kwh, saved, saved_runs = group.number("saved_kwh"), units.pct_of(group, "saved"), group.number("saved_runs")
    if saved and saved_runs != group.number("runs"):
        saved += f" in {units.counted(round(saved_runs or 0), 'run')}"
    return [
        units.count(group.number("runs")),
        _sum(group, "duration_s", lambda seconds: units.seconds(seconds) or ""),
        _sum(group, "total_kwh", words.figure),
        _sum(group, "cost", words.figure),
        _sum(group, "co2_g", _kilos),
        None if saved_kwh is None else words.figure(saved_kwh),
        saved,
    ]


def _sum(group: Fields, key: str, form: Callable[[float], str]) -> str | None:
    value = group.number(key)
    return None if value is None else ("≥ " if group.record("incomplete").number(key) else "") + form(value)


def _kilos(grams: float) -> str:
    return words.figure(grams / 1000)


def _name(text: str | None) -> str | None:
    """Somebody else chose it, and it may be shown in an administrator's terminal."""
    shown = text if text is None or text.isprintable() else repr(text)
    return shown[: MAX_NAME - 3] + "..." if shown and len(shown) > MAX_NAME else shown
