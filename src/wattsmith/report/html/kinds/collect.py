"""`model collect`: what each micro-benchmark draws, and what its least-energy setting costs."""

from wattsmith.core import words
from wattsmith.report.html import units
from wattsmith.report.html.kinds.sweep import trial_alerts
from wattsmith.report.html.parts import Axis, Block, Cell, Chart, Colour, Dots, Headline, Section, Table
from wattsmith.results.collect import CollectResult, CollectRow

MAX_ROWS = 500
COLUMNS = ("Micro-benchmark", "Trials", "Time", "Power", "Least energy at", "Slowdown", "Energy saved")


def section(result: CollectResult) -> Section:
    rows = result["results"][:MAX_ROWS]
    alerts = trial_alerts(result["restored"], result["finished"], "It was stopped. The same command goes on from here.")
    facts = [
        ("File", result["sweep"]),
        ("Host", result["host"]),
        ("Back end", result["backend"]),
        ("Features from", result["code"]),
        ("Size", result["size"]),
    ]
    settings = words.counted(len(result["settings"]), "setting")
    headline = Headline("Trials", units.count(result["trials"]), "measured", settings)
    text = "Time and power are at the settings as found. The least of many trials flatters the saving by their noise."
    block = Block("Micro-benchmarks", text, Table(COLUMNS, list(map(_cells, rows)), COLUMNS[1:]), _charts(rows))
    title = f"Micro-benchmarks on {result['device'] or 'a GPU'}"
    return Section(title, facts, alerts, [headline], [block] if rows else [])


def _cells(row: CollectRow) -> tuple[str | Cell | None, ...]:
    least = row["least_energy"]
    best = words.setting(least["setting"]) if least else None
    return (
        row["workload"],
        units.count(row["trials"]),
        units.seconds(row["time_s"]),
        units.watts(row["power_w"]),
        Cell(f"failed: {row['failure']}", "bad") if row["failure"] else best,
        units.percent(least["slowdown_pct"] if least else None),
        units.percent(least["saved_pct"] if least else None),
    )


def _charts(rows: list[CollectRow]) -> list[Chart]:
    swept = [(one["slowdown_pct"], one["saved_pct"], row["workload"]) for row in rows if (one := row["least_energy"])]
    if not swept:
        return []
    slowdowns, savings, names = zip(*swept, strict=True)
    dots = Dots("Micro-benchmarks", slowdowns, savings, Colour.SAVING, [0.3] * len(swept), names)
    return [Chart("Each at its least energy", Axis("Slowdown", "%"), Axis("Energy saved", "%"), [dots])]
