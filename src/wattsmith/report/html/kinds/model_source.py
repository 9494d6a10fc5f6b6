"""How well a model predicts from source: the paper's metrics, and predicted against measured fronts."""

from collections.abc import Callable, Sequence

from wattsmith.core import words
from wattsmith.core.methods import PREDICTORS
from wattsmith.report.html import timeline, units
from wattsmith.report.html.parts import Axis, Block, Chart, Colour, Dots, Line, Table
from wattsmith.store.fields import Fields

MAX_CHARTS = 30
SPEEDUP, ENERGY = Axis("speedup", ""), Axis("energy, of the default", "")


def blocks(source: Fields) -> list[Block]:
    workloads = sorted(source.records("workloads"), key=lambda one: -(one.number("coverage_difference") or 0))
    trained_on, single = source.text("trained_on"), source.record("best_single")
    text = (
        (f"Trained on {trained_on}." if trained_on else "Each kernel was predicted without its program.")
        + " A predicted setting counts at what was measured there. With hindsight, the best single setting for all is "
        + f"{_setting(single)}, {units.pct_of(single, 'energy_excess') or 'an unknown share'} above the least energy."
    )
    about = "Dots on the measured front were good choices. The least covered kernels come first."
    if len(workloads) > MAX_CHARTS:
        about += f" These are {MAX_CHARTS} of {len(workloads):,}."
    return [
        Block("From source", text, _metrics(source.record("errors"))),
        Block("Predicted against measured fronts", about, charts=[*map(_fronts, workloads[:MAX_CHARTS])], layout="row"),
    ]


def front(name: str, points: Sequence[Fields], figures: str, colour: Colour) -> Line:
    """`figures` is how their keys begin."""
    ordered = sorted(points, key=lambda point: point.number(f"{figures}_time") or 0)
    return Line(name, *place(ordered, figures), colour, "solid" if figures == "measured" else "dashed")


def place(points: Sequence[Fields], figures: str) -> tuple[list[float | None], list[float | None]]:
    times = [point.number(f"{figures}_time") for point in points]
    return [1 / time if time else None for time in times], [point.number(f"{figures}_energy") for point in points]


def _metrics(errors: Fields) -> Table:
    def row(label: str, cell: Callable[[Fields], str | None]) -> tuple[str | None, ...]:
        return label, *(cell(errors.record(name)) for name in PREDICTORS)

    def at_memory(mem_mhz: float | None, figure: str) -> tuple[str | None, ...]:
        def cell(one: Fields) -> str | None:
            levels = [level for level in one.records("by_memory") if level.number("mem_mhz") == mem_mhz]
            return units.pct_of(levels[0], f"{figure}_rmse") if levels else None

        return row(f"RMSE of {figure}" + (f" at memory {mem_mhz:g} MHz" if mem_mhz else ""), cell)

    def gap(end: str, figure: str) -> tuple[str | None, ...]:
        label = f"{end.replace('_', ' ').capitalize()} is off, in {figure}"
        return row(label, lambda one: _plain(one.record(f"{end}_gap").number(figure)))

    clocks = [level.number("mem_mhz") for level in errors.record("model").records("by_memory")]
    rows = [
        row("Error in time", lambda one: units.pct_of(one, "time_error")),
        row("Error in energy", lambda one: units.pct_of(one, "energy_error")),
        *(at_memory(mhz, figure) for mhz in clocks for figure in ("speedup", "energy")),
        *(gap(end, figure) for end in ("fastest", "least_energy") for figure in ("speedup", "energy")),
        row("Energy above the least", lambda one: units.pct_of(one, "energy_excess")),
        row("Coverage difference", lambda one: _plain(one.number("coverage_difference"))),
        row("Settings that beat the default", lambda one: units.pct_of(one, "beats_default")),
    ]
    columns = [label[0].upper() + label[1:] for label in PREDICTORS.values()]
    return Table(("", *columns), rows, columns)


def _fronts(workload: Fields) -> Chart:
    points = workload.records("points")

    def on(flag: str) -> list[Fields]:
        return [point for point in points if point.flag(flag)]

    def dots(name: str, some: Sequence[Fields], colour: Colour, weight: float) -> Dots:
        return Dots(name, *place(some, "measured"), colour, [weight] * len(some), [*map(_setting, some)])

    marks = (
        dots("other settings", [point for point in points if not point.flag("on_front")], Colour.INK, 0),
        dots("predicted set, as measured", on("on_front"), Colour.SETTING, 0.02),
        front("measured front", on("on_true_front"), "measured", Colour.SAVING),
        front("predicted front", on("on_front"), "relative", Colour.SETTING),
    )
    caption = f"Coverage difference {_plain(workload.number('coverage_difference')) or 'unknown'}"
    return Chart(workload.text("workload") or "unnamed", SPEEDUP, ENERGY, marks, caption, height_px=300)


def _setting(point: Fields) -> str:
    return words.setting(timeline.knobs(point.record("setting")))


def _plain(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"
