"""`bench`: the programs on one device, its roofline, and what threads and clocks do."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal

from wattsmith.core import words
from wattsmith.core.setting import KnobKey
from wattsmith.core.tuning import first_error
from wattsmith.report.html import units
from wattsmith.report.html.curves import AXES
from wattsmith.report.html.kinds.sweep import trial_alerts
from wattsmith.report.html.parts import (
    Axis,
    Bars,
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
    bar_chart,
)
from wattsmith.results.bench import BenchResult, BenchRow

FigureKey = Literal["time_s", "power_w", "energy_j", "operations_per_s", "operations_per_j"]
Place = Callable[[BenchRow], float | None]

MAX_ROWS, MAX_PROGRAMS = 500, 40
TINY = 1e-30  # a ratio to less could overflow
COLUMNS: dict[str, tuple[FigureKey, float, str]] = {
    "Time": ("time_s", 1e3, "ms"),
    "Power": ("power_w", 1, "W"),
    "Energy": ("energy_j", 1, "J"),
    "Speed": ("operations_per_s", 1e-9, "Gop/s"),
    "Efficiency": ("operations_per_j", 1e-9, "Gop/J"),
}


def scaled(value: float | None, scale: float = 1) -> float | None:
    return value * scale if value and value > TINY else None


def figure(value: float | None, unit: str = "", spread_pct: float | None = None) -> str | None:
    spread = "" if spread_pct is None else f" ± {spread_pct:.1f}%"
    return None if value is None else f"{words.figure(value)} {unit}".rstrip() + spread


def section(result: BenchResult) -> Section:
    rows = result["results"]
    good = [row for row in rows if row["verified"]]
    as_found = sorted((row for row in good if not _lowered(row)), key=lambda row: row["threads"] or 0)
    fastest = {row["program"]: row for row in sorted(as_found, key=lambda row: -(row["time_s"] or 0))}
    plain = [row for row in good if fastest.get(row["program"]) is row][:MAX_PROGRAMS]
    alerts = trial_alerts(result["restored"], result["finished"], "The benchmark was stopped early.")
    if len(good) < len(rows):
        alerts.append(("bad", f"{len(rows) - len(good):,} of {len(rows):,} runs failed."))
    headlines = [
        Headline("Arithmetic", figure(scaled(result["peak_operations_per_s"], 1e-9), "GFLOP/s"), "measured", "FP32"),
        Headline("Bandwidth", figure(scaled(result["peak_bytes_per_s"], 1e-9), "GB/s"), "measured", "of a copy"),
        Headline("Idle power", units.watts(result["idle_power_w"]), "measured", result["sensor"] or "no sensor"),
    ]
    facts = [("Host", result["host"]), ("Size", result["size"]), ("Driver", result["driver"])]
    blocks = [
        _efficiency(plain),
        _roofline(result, plain),
        _scaling("Threads", as_found, Axis("Threads", "", whole=True), lambda row: row["threads"]),
    ]
    blocks += [_by_knob(good, knob) for knob in AXES]
    title = f"Benchmark of {result['device']}, by {result['backend']}"
    cut = f"These are the first {MAX_ROWS} of {len(rows):,}." if len(rows) > MAX_ROWS else ""
    blocks.append(Block("Every run", cut, _table(rows[:MAX_ROWS])))
    return Section(title, facts, alerts, headlines, [*filter(None, blocks)], _answer(good))


def _answer(good: Sequence[BenchRow]) -> str:
    count = words.counted(len({row["program"] for row in good}), "program")
    for title, most in (("Efficiency", "the most work a joule"), ("Speed", "the highest speed")):
        key, scale, unit = COLUMNS[title]
        if known := [(value, row) for row in good if (value := scaled(row[key], scale))]:
            value, row = max(known, key=lambda one: one[0])
            return f"Of {count} verified, {row['program']} reached {most}: {figure(value, unit)} ({_with(row)})."
    return f"The benchmark verified {count}."


def _with(row: BenchRow) -> str:
    return words.counted(count, "thread") if (count := row["threads"]) else words.setting(row["setting"])


def _lowered(row: BenchRow) -> set[str]:
    return {knob for knob in AXES if row["setting"][knob]}


def _efficiency(rows: Sequence[BenchRow]) -> Block | None:
    names = [row["program"] for row in rows]
    charts = [
        bar_chart(title, Axis(title, unit, from_zero=True), Bars(title, names, values, colour))
        for title, unit, values, colour in (
            ("Work a joule", "Gop/J", [scaled(row["operations_per_j"], 1e-9) for row in rows], Colour.SAVING),
            ("Share of the roofline", "%", [scaled(row["roofline_pct"]) for row in rows], Colour.POWER),
        )
        if any(values)
    ]
    text = "Each program at the settings as found, in its fastest run."
    return Block("Efficiency", text, charts=charts, layout="row") if charts else None


def _roofline(result: BenchResult, rows: Sequence[BenchRow]) -> Block | None:
    peak, bandwidth = scaled(result["peak_operations_per_s"], 1e-9), scaled(result["peak_bytes_per_s"], 1e-9)
    points = [
        (work["operations"] / work["bytes"], speed, row["program"])
        for row in rows
        if (work := row["work"]) and min(work["operations"], work["bytes"]) > 0
        if (speed := scaled(row["operations_per_s"], 1e-9))
    ]
    if not (peak and bandwidth and points):
        return None
    x, y, names = zip(*points, strict=True)
    knee = peak / bandwidth
    corners = [min(*x, knee) / 2, knee, max(*x, knee) * 2]
    marks: list[Mark] = [
        Line("Roofline", corners, [min(peak, at * bandwidth) for at in corners], Colour.INK),
        Dots("Programs", x, y, Colour.POWER, [0.05] * len(x), names),
        Labels(x, y, names),
    ]
    axes = Axis("Operations a byte", "", log=True), Axis("Speed", "Gop/s", log=True)
    caption = "A program above the slope has data that a cache holds, or updates it in place."
    return Block("Roofline", charts=[Chart("Speed against intensity", *axes, marks, caption, height_px=420)])


def _by_knob(rows: Sequence[BenchRow], knob: KnobKey) -> Block | None:
    def place(row: BenchRow) -> float | None:
        return row["setting"][knob] or (row["achieved"][knob] if row["achieved"] else None)

    own = [row for row in rows if _lowered(row) <= {knob}]
    return _scaling(AXES[knob][0], own, Axis(*AXES[knob]), place, from_top=True) if any(map(_lowered, own)) else None


def _scaling(title: str, rows: Sequence[BenchRow], x: Axis, place: Place, from_top: bool = False) -> Block | None:
    """A small chart for each program, of speed and efficiency against those at one end."""
    programs: dict[str, list[BenchRow]] = defaultdict(list)
    for row in sorted(filter(place, rows), key=lambda row: place(row) or 0, reverse=from_top):
        programs[row["program"]].append(row)
    charts = [
        Chart(name, x, Axis("Ratio", "", from_zero=True), _ratios(own, place), height_px=200)
        for name, own in list(programs.items())[:MAX_PROGRAMS]
        if len(own) > 1
    ]
    text = f"Speed, and work a joule, over those at the {'highest' if from_top else 'fewest'}."
    return Block(title, text, charts=charts, layout="row") if charts else None


def _ratios(rows: Sequence[BenchRow], place: Place) -> list[Mark]:
    times, energies = [scaled(row["time_s"]) for row in rows], [scaled(row["energy_j"]) for row in rows]
    return [
        Line(name, [place(row) for row in rows], [value and first / value for value in values], colour, points=True)
        for name, values, colour in (("Speed", times, Colour.POWER), ("Work a joule", energies, Colour.SAVING))
        if (first := values[0])
    ]


def _table(rows: Sequence[BenchRow]) -> Table:
    def with_spread(row: BenchRow, key: FigureKey, scale: float, unit: str) -> str | None:
        return figure(scaled(row[key], scale), unit, row["spread_pct"].get(key))

    shown = {title: how for title, how in COLUMNS.items() if any(row[how[0]] for row in rows)}
    cells = [
        (
            row["program"],
            _with(row),
            *(with_spread(row, *how) for how in shown.values()),
            Cell("verified", "good") if row["verified"] else Cell(first_error(row["reason"] or "failed"), "bad"),
        )
        for row in rows
    ]
    return Table(("Program", "With", *shown, "Answer"), cells, list(shown))
