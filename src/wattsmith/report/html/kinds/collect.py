"""`model collect`: what each micro-benchmark draws, and what its least-energy setting costs."""

from wattsmith.core import words
from wattsmith.report.html import timeline, units
from wattsmith.report.html.kinds.run import NOT_RESTORED
from wattsmith.report.html.parts import Axis, Block, Cell, Chart, Colour, Dots, Headline, Section, Table, Tone
from wattsmith.store.fields import Fields

MAX_ROWS = 500
COLUMNS = ("Micro-benchmark", "Trials", "Time", "Power", "Least energy at", "Slowdown", "Energy saved")


def section(result: Fields) -> Section:
    rows = result.records("results")[:MAX_ROWS]
    alerts: list[tuple[Tone, str]] = [("bad", NOT_RESTORED)] * (result.flag("restored") is False)
    if result.flag("finished") is False:
        alerts.append(("warn", "It was stopped. The same command goes on from here."))
    facts = [
        ("File", result.text("sweep")),
        ("Host", result.text("host")),
        ("Back end", result.text("backend")),
        ("Features from", result.text("code")),
        ("Size", result.text("size")),
    ]
    settings = units.counted(len(result.records("settings")), "setting")
    headline = Headline("Trials", units.count(result.number("trials")), "measured", settings)
    text = "Time and power are at the settings as found. The least of many trials flatters the saving by their noise."
    block = Block("Micro-benchmarks", text, Table(COLUMNS, list(map(_cells, rows)), COLUMNS[1:]), _charts(rows))
    title = f"Micro-benchmarks on {result.text('device') or 'a GPU'}"
    return Section(title, facts, alerts, [headline], [block] if rows else [])


def _cells(row: Fields) -> tuple[str | Cell | None, ...]:
    least, best = row.record("least_energy"), None
    if least.values:
        best = words.setting(timeline.knobs(least.record("setting")))
    return (
        row.text("workload"),
        units.count(row.number("trials")),
        units.seconds(row.number("time_s")),
        units.watts(row.number("power_w")),
        Cell(f"failed: {row.text('failure')}", "bad") if row.text("failure") else best,
        units.percent(least.number("slowdown_pct")),
        units.percent(least.number("saved_pct")),
    )


def _charts(rows: list[Fields]) -> list[Chart]:
    if not (swept := [row for row in rows if row.record("least_energy").values]):
        return []
    slowdowns, savings = (
        [row.record("least_energy").number(key) for row in swept] for key in ("slowdown_pct", "saved_pct")
    )
    names = [row.text("workload") or "" for row in swept]
    dots = Dots("Micro-benchmarks", slowdowns, savings, Colour.SAVING, [0.3] * len(swept), names)
    return [Chart("Each at its least energy", Axis("Slowdown", "%"), Axis("Energy saved", "%"), [dots])]
