"""`predict`: each workload's curves with their intervals, and the setting to take."""

from collections import defaultdict
from collections.abc import Sequence

from wattsmith.core import words
from wattsmith.core.setting import KnobKey
from wattsmith.core.words import counted
from wattsmith.report.html import tradeoff, units
from wattsmith.report.html.curves import AXES
from wattsmith.report.html.kinds import measure, model, model_source
from wattsmith.report.html.parts import (
    Axis,
    Band,
    Block,
    Chart,
    Colour,
    Dots,
    Headline,
    Labels,
    Level,
    Line,
    Mark,
    Section,
    Table,
    Tone,
)
from wattsmith.results.base import SettingRecord
from wattsmith.results.predict import PredictedRow, PredictedWorkload, PredictResult

MAX_CHARTS = 18


def section(result: PredictResult) -> Section:
    workloads, limit, objective = result["workloads"], result["max_slowdown_pct"], result["objective"]
    default, by_workload = result["default"], defaultdict(list)
    for row in result["predictions"]:
        by_workload[row["workload"]].append(row)
    facts = [
        ("GPU", result["gpu"]),
        ("Default", words.setting(default)),
        ("Objective", tradeoff.objective(objective)),
        ("Slowdown allowed", units.percent(limit)),
        *([("Data", credit)] if (credit := result["credit"]) else []),
    ]
    alerts: list[tuple[Tone, str]] = []
    if unlike := sum(bool(one["unlike"]) for one in workloads):
        alerts.append(("warn", f"Unlike the training set, and not to be trusted: {counted(unlike, 'workload')}."))
    headlines = model.error_headlines(result, result["held_out"])
    if len(workloads) == 1:
        (only,) = workloads
        basis = measure.basis(result, "measured") if only["basis"] == "measured" else "predicted"
        headlines[:0] = [
            Headline(label, units.pct_of(only, figure), basis, interval=units.interval_of(only, figure))
            for label, figure in (("Energy saved", "saved"), ("Slowdown", "slowdown"))
        ]
    charts = [_chart(one, by_workload[one["workload"]], default, limit) for one in workloads[:MAX_CHARTS]]
    text = "Time and energy as shares of the default row's. A band is a 90% interval."
    if len(workloads) > MAX_CHARTS:
        text += f" These are the first {MAX_CHARTS} of {len(workloads):,}."
    blocks = [Block("Settings", table=_table(workloads)), Block("Predicted curves", text, charts=charts, layout="row")]
    if result["code"]:
        fronts = [_front(one["workload"], by_workload[one["workload"]]) for one in workloads[:MAX_CHARTS]]
        about = "No setting is predicted to be both faster and more frugal than one on the line."
        blocks.insert(1, Block("Predicted Pareto sets", about, charts=fronts, layout="row"))
    return Section(units.file_name(result["rows"]) or "Rows", facts, alerts, headlines, blocks, _answer(result))


def _answer(result: PredictResult) -> str:
    workloads, within = result["workloads"], f"within a {result['max_slowdown_pct']:g}% slowdown"
    changed = [one for one in workloads if one["changes"]]
    doubt = ", but that is in doubt" if any(one["unlike"] for one in workloads) else ""
    if not changed:
        return f"No setting is predicted to beat the default and stay safely {within}{doubt}."
    if len(workloads) == 1:
        (one,) = changed
        change = tradeoff.change(one["saved_pct"], one["slowdown_pct"])
        return f"At {words.setting(one['setting'])}, it is {one['basis']} to take {change}{doubt}."
    most, some = tradeoff.most_saved(one["saved_pct"] for one in changed), f"{len(changed):,} of {len(workloads):,}"
    return f"For {some} workloads, another setting is predicted to {most} {within}{doubt}."


def _front(name: str, rows: Sequence[PredictedRow]) -> Chart:
    ratios = [(row["relative_time"], row["relative_energy"]) for row in rows]
    on_front = sorted((pair, words.setting(row)) for pair, row in zip(ratios, rows, strict=True) if row["on_front"])
    front = model_source.coordinates([pair for pair, _ in on_front])
    marks = (
        Dots("settings", *model_source.coordinates(ratios), Colour.INK, [0] * len(rows), [*map(words.setting, rows)]),
        Line("predicted front", *front, Colour.SETTING, "dashed"),
        Labels(*front, [setting for _, setting in on_front]),
    )
    return Chart(name or "unnamed", model_source.SPEEDUP, model_source.ENERGY, marks)


def _table(workloads: Sequence[PredictedWorkload]) -> Table:
    columns = ("Workload", "Setting", "Energy saved", "90% interval", "Slowdown", "90% interval", "Risk", "")
    rows = [
        (
            *(one["workload"], words.setting(one["setting"])),
            *(units.percent(one["saved_pct"]), units.interval_of(one, "saved") or ""),
            *(units.percent(one["slowdown_pct"]), units.interval_of(one, "slowdown") or ""),
            units.percent(one["risk_pct"]),
            f"Unlike the training set: {units.listed(*one['unlike'])}"  # a cell with a tone does not wrap
            if one["unlike"]
            else (one["basis"] if one["changes"] else "stay at the default"),
        )
        for one in workloads
    ]
    return Table(columns, rows, columns[2:7])


def _chart(workload: PredictedWorkload, rows: Sequence[PredictedRow], default: SettingRecord, limit: float) -> Chart:
    """Along the knob with most values, with the others as in the chosen setting."""

    def value(row: SettingRecord, knob: KnobKey) -> float | None:
        return row[knob] or default[knob]

    chosen = workload["setting"]
    knob = max(AXES, key=lambda knob: len({value(row, knob) for row in rows}))
    others = [other for other in AXES if other != knob]
    along = [row for row in rows if all(value(row, other) == value(chosen, other) for other in others)]
    along.sort(key=lambda row: value(row, knob) or 0)
    x = [value(row, knob) for row in along]
    curves = {
        "time": [(row["relative_time"], row["relative_time_interval"]) for row in along],
        "energy": [(row["relative_energy"], row["relative_energy_interval"]) for row in along],
    }
    marks: list[Mark] = [Level("slowdown allowed", 100 + limit)]
    for figure, colour in model.COLOURS.items():
        low, high = ([100 * (ends[side] if ends else ratio) for ratio, ends in curves[figure]] for side in (0, 1))
        y = [100 * ratio for ratio, _ in curves[figure]]
        marks += [Band(figure, x, low, high, colour), Line(figure, x, y, colour)]
    measured = [at for at, row in enumerate(along) if row["basis"] == "measured"]
    at_chosen = [at for at in range(len(x)) if x[at] == value(chosen, knob)]
    for name, some, colour, weight in (
        ("measured", measured, Colour.INK, 0),
        ("chosen", at_chosen, Colour.SETTING, 0.05),
    ):
        if y := [100 * curve[at][0] for curve in curves.values() for at in some]:
            places = [x[at] for _ in curves for at in some]
            marks.append(
                Dots(name, places, y, colour, [weight] * len(y), [""] * len(y), "diamond" if weight else "circle")
            )
    held: dict[str, float | None] = {other: chosen[other] for other in others if chosen[other]}
    caption = units.listed(
        f"At {words.setting(held)}" if held else "", "unlike the training set" if workload["unlike"] else ""
    )
    return Chart(workload["workload"] or "unnamed", Axis(*AXES[knob]), Axis("Of the default", "%"), marks, caption)
