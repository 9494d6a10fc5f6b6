"""`bench`: the programs on one device, its roofline, and what threads and clocks do."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from wattsmith.core import words
from wattsmith.core.tuning import first_error
from wattsmith.report.html import timeline, units
from wattsmith.report.html.kinds.run import NOT_RESTORED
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
    Tone,
)
from wattsmith.store.fields import Fields

MAX_ROWS, MAX_PROGRAMS = 500, 40
KNOBS = {"core_mhz": ("Core clock", "MHz"), "power_limit_w": ("Power limit", "W"), "mem_mhz": ("Memory clock", "MHz")}

Place = Callable[[Fields], float | None]


def scaled(row: Fields, key: str, scale: float) -> float | None:
    value = row.number(key)
    return value * scale if value and value > 0 else None


def figure(value: float | None, unit: str = "") -> str | None:
    return None if value is None else f"{words.figure(value)} {unit}".rstrip()


def section(result: Fields) -> Section:
    rows = result.records("results")[:MAX_ROWS]
    good = [row for row in rows if row.flag("verified")]
    as_found = sorted((row for row in good if not _lowered(row)), key=lambda row: row.number("threads") or 0)
    plain = list({row.text("program"): row for row in as_found}.values())[:MAX_PROGRAMS]
    alerts: list[tuple[Tone, str]] = [("bad", NOT_RESTORED)] * (result.flag("restored") is False)
    alerts += [("bad", f"{len(rows) - len(good)} of {len(rows)} runs failed.")] * (len(good) < len(rows))
    alerts += [("warn", "The benchmark was stopped early.")] * (result.flag("finished") is False)
    headlines = [
        Headline("Arithmetic", figure(scaled(result, "peak_operations_per_s", 1e-9), "GFLOP/s"), "measured", "FP32"),
        Headline("Bandwidth", figure(scaled(result, "peak_bytes_per_s", 1e-9), "GB/s"), "measured", "of a copy"),
        Headline(
            "Idle power", units.watts(result.number("idle_power_w")), "measured", result.text("sensor") or "no sensor"
        ),
    ]
    facts = [(label, result.text(key)) for label, key in (("Host", "host"), ("Size", "size"), ("Driver", "driver"))]
    blocks = [
        _efficiency(plain),
        _roofline(result, plain),
        _scaling("Threads", as_found, Axis("Threads", ""), lambda row: row.number("threads")),
    ]
    blocks += [_by_knob(good, knob) for knob in KNOBS]
    title = f"Benchmark of {result.text('device')}, by {result.text('backend')}"
    return Section(title, facts, alerts, headlines, [*filter(None, blocks), Block("Every run", table=_table(rows))])


def _lowered(row: Fields) -> set[str]:
    return {knob for knob in KNOBS if row.record("setting").number(knob)}


def _efficiency(rows: Sequence[Fields]) -> Block | None:
    names = [row.text("program") or "" for row in rows]
    charts = [
        Chart(
            title,
            Axis(title, unit, from_zero=True),
            Axis("", ""),
            [Bars(title, names, values, colour)],
            height_px=80 + 34 * len(rows),
        )
        for title, unit, key, scale, colour in (
            ("Work a joule", "Gop/J", "operations_per_j", 1e-9, Colour.SAVING),
            ("Share of the roofline", "%", "roofline_pct", 1, Colour.POWER),
        )
        if any(values := [scaled(row, key, scale) for row in rows])
    ]
    return Block("Efficiency", charts=charts, layout="row") if charts else None


def _roofline(result: Fields, rows: Sequence[Fields]) -> Block | None:
    peak, bandwidth = (scaled(result, f"peak_{what}_per_s", 1e-9) for what in ("operations", "bytes"))
    points = [
        (operations / size, speed, row.text("program") or "")
        for row in rows
        if (operations := scaled(row.record("work"), "operations", 1))
        and (size := scaled(row.record("work"), "bytes", 1))
        and (speed := scaled(row, "operations_per_s", 1e-9))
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


def _by_knob(rows: Sequence[Fields], knob: str) -> Block | None:
    def place(row: Fields) -> float | None:
        return row.record("setting").number(knob) or row.record("achieved").number(knob)

    own = [row for row in rows if _lowered(row) <= {knob}]
    return _scaling(KNOBS[knob][0], own, Axis(*KNOBS[knob]), place, from_top=True) if any(map(_lowered, own)) else None


def _scaling(title: str, rows: Sequence[Fields], x: Axis, place: Place, from_top: bool = False) -> Block | None:
    """A small chart for each program, of speed and efficiency against those at one end."""
    programs: dict[str, list[Fields]] = defaultdict(list)
    for row in sorted(filter(place, rows), key=lambda row: place(row) or 0, reverse=from_top):
        programs[row.text("program") or ""].append(row)
    charts = [
        Chart(name, x, Axis("Ratio", "", from_zero=True), _ratios(own, place), height_px=200)
        for name, own in list(programs.items())[:MAX_PROGRAMS]
        if len(own) > 1
    ]
    text = f"Speed, and work a joule, over those at the {'highest' if from_top else 'fewest'}."
    return Block(title, text, charts=charts, layout="row") if charts else None


def _ratios(rows: Sequence[Fields], place: Place) -> list[Mark]:
    return [
        Line(
            name,
            [place(row) for row in rows],
            [value and first / value for value in (scaled(row, key, 1) for row in rows)],
            colour,
        )
        for name, key, colour in (("Speed", "time_s", Colour.POWER), ("Work a joule", "energy_j", Colour.SAVING))
        if (first := scaled(rows[0], key, 1))
    ]


def _table(rows: Sequence[Fields]) -> Table:
    def with_spread(row: Fields, key: str, scale: float, unit: str) -> str | None:
        text, spread = figure(scaled(row, key, scale), unit), row.record("spread_pct").number(key)
        return f"{text} ± {spread:.1f}%" if text and spread is not None else text

    shown = {"Time": ("time_s", 1e3, "ms"), "Power": ("power_w", 1, "W"), "Energy": ("energy_j", 1, "J")}
    shown |= {"Speed": ("operations_per_s", 1e-9, "Gop/s"), "Efficiency": ("operations_per_j", 1e-9, "Gop/J")}
    shown = {title: how for title, how in shown.items() if any(row.number(how[0]) for row in rows)}
    cells = [
        (
            row.text("program"),
            units.counted(round(count), "thread")
            if (count := row.number("threads"))
            else words.setting(timeline.knobs(row.record("setting"))),
            *(with_spread(row, *how) for how in shown.values()),
            Cell("verified", "good")
            if row.flag("verified")
            else Cell(first_error(row.text("reason") or "failed"), "bad"),
        )
        for row in rows
    ]
    return Table(("Program", "With", *shown, "Answer"), cells, list(shown))
