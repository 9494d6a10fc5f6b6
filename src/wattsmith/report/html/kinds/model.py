"""`model train` and `model evaluate`: the held-out error, always beside the mean curve's."""

from collections.abc import Sequence
from pathlib import PurePath

from wattsmith.core import words
from wattsmith.core.methods import METHODS
from wattsmith.report.html import timeline, units
from wattsmith.report.html.kinds import measure, model_source
from wattsmith.report.html.parts import Axis, Bars, Block, Cell, Chart, Colour, Dots, Headline, Line, Section, Table
from wattsmith.store.fields import Fields

COLOURS = {"time": Colour.SLOWDOWN, "energy": Colour.SAVING}
LABELS = {"model": "the model", "mean": "the mean curve"} | {name: f"{name} alone" for name in METHODS[:-1]}


def trained(result: Fields) -> Section:
    weights, source = result.record("weights"), _source_headlines(result, "held_out")
    if source and not weights.values:
        return Section(_title(result), _facts(result), [], source, [])
    mixes = [weights.record(task).record(figure) for task in ("from_default", "with_more_rows") for figure in COLOURS]
    columns = ("Method", "Time", "Energy", "Time, with more rows", "Energy, with more rows")
    rows = [(name, *(_share(mix.number(name)) for mix in mixes)) for name in METHODS]
    text = "Each method counts by how it did on programs held out of its training."
    blocks = [Block("Weights", text, Table(columns, rows, columns[1:]))]
    return Section(
        _title(result), _facts(result), [], [*error_headlines(result, result.record("held_out")), *source], blocks
    )


def evaluated(result: Fields) -> Section:
    source = _source_headlines(result, "errors")
    fronts = model_source.blocks(result.record("from_source")) if source else []
    if source and not result.record("from_default").values:
        return Section(_title(result), _facts(result), [], source, fronts)
    errors, workloads = result.record("from_default").record("errors"), result.records("workloads")
    choices, limit = result.record("choices"), units.percent(result.number("max_slowdown_pct"))
    broke = f"{units.count(choices.number('broke_count'))} of {len(workloads):,} choices broke the {limit} limit"
    kept = Headline("Of the best saving", units.percent(choices.number("kept_pct")), detail=broke)
    blocks = [
        _by_method("From the default row", errors),
        Block(
            "Predicted against measured",
            "From the default row, and as shares of it. A dot is one workload at one setting.",
            charts=[_against(workloads, figure) for figure in COLOURS],
            layout="row",
        ),
        *(
            [_by_method("With two more rows", more.record("errors"))]
            if (more := result.record("with_two_rows")).values
            else []
        ),
        Block("By workload", "Each was predicted without its program. The worst come first.", _table(workloads)),
    ]
    return Section(
        _title(result), _facts(result), [], [*error_headlines(result, errors), kept, *source], [*blocks, *fronts]
    )


def _source_headlines(result: Fields, key: str) -> list[Headline]:
    source = result.record("from_source")
    return error_headlines(result, source.record(key), ", from source") if source.values else []


def error_headlines(result: Fields, errors: Fields, how: str = "") -> list[Headline]:
    return [
        Headline(
            f"Error in {figure}{how}",
            _error(errors, "model", figure),
            measure.basis(result, "measured"),
            f"on held-out programs; the mean curve's is {_error(errors, 'mean', figure) or 'unknown'}",
        )
        for figure in COLOURS
    ]


def setting(knobs: Fields) -> str:
    return words.setting(timeline.knobs(knobs))


def _title(result: Fields) -> str:
    return f"A model of {PurePath(result.text('sweep') or 'a sweep').name}"


def _facts(result: Fields) -> list[tuple[str, str | None]]:
    counts = [
        (f"{noun.title()}s", units.count(result.number(f"{noun}_count"))) for noun in ("workload", "program", "setting")
    ]
    return [
        ("GPU", result.text("gpu")),
        ("Default", setting(result.record("default"))),
        *counts,
        ("Method", result.text("method")),
    ]


def _by_method(title: str, errors: Fields) -> Block:
    charts = [
        Chart(
            f"Error in {figure}",
            Axis("mean absolute error", "%", from_zero=True),
            Axis("", ""),
            [
                Bars(
                    figure,
                    list(LABELS.values()),
                    [errors.record(of).number(f"{figure}_error_pct") for of in LABELS],
                    colour,
                )
            ],
            f"The 90% intervals cover {units.percent(errors.record('model').number(f'{figure}_covered_pct'))}.",
            height_px=300,
        )
        for figure, colour in COLOURS.items()
    ]
    return Block(title, charts=charts, layout="row")


def _against(workloads: Sequence[Fields], figure: str) -> Chart:
    points = [(one, point) for one in workloads for point in one.records("points")]
    x, y = (
        [100 * (point.number(f"{side}_{figure}") or 0) or None for _, point in points]
        for side in ("measured", "relative")
    )
    remarks = [f"{one.text('workload')}: {setting(point.record('setting'))}" for one, point in points]
    ends = [pick(filter(None, x), default=100) for pick in (min, max)]
    marks = (
        Line("exact", ends, ends, Colour.INK, "dotted"),
        Dots(figure, x, y, COLOURS[figure], [0] * len(x), remarks),
    )
    return Chart(figure.title(), Axis("measured", "%"), Axis("predicted", "%"), marks, height_px=320)


def _table(workloads: Sequence[Fields]) -> Table:
    columns = ("Workload", "Time error", "Energy error", "Chosen", "Slowdown", "Saved", "Best", "")
    rows = [
        (
            one.text("workload"),
            *(_error(one.record("errors"), "model", figure) for figure in COLOURS),
            setting(one.record("setting")),
            Cell(units.percent(one.number("slowdown_pct")), "bad" if one.flag("broke") else None),
            *(units.percent(one.number(key)) for key in ("saved_pct", "best_saved_pct")),
            "unlike the others" if one.texts("unlike") else "",
        )
        for one in sorted(
            workloads, key=lambda one: -(one.record("errors").record("model").number("time_error_pct") or 0)
        )
    ]
    return Table(columns, rows, (*columns[1:3], *columns[4:7]))


def _error(errors: Fields, of: str, figure: str) -> str | None:
    return units.percent(errors.record(of).number(f"{figure}_error_pct"))


def _share(weight: float | None) -> str | None:
    return None if weight is None else f"{weight:.0%}"
