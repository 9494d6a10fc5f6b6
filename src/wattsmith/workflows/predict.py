"""`predict`: each workload's time and energy at every setting, and the setting to take."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, astuple, replace

import numpy as np

from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.objective import Objective
from wattsmith.core.prediction import Prediction
from wattsmith.core.setting import Setting
from wattsmith.core.sweep import Point, Sweep, Workload, require, shown
from wattsmith.models.curves.choice import best, risks
from wattsmith.models.curves.examples import MOST_WORKLOADS, ratios
from wattsmith.models.curves.model import Model
from wattsmith.models.stored import read_model
from wattsmith.store.result import Result, new_result, source_name
from wattsmith.store.sweep import read_sweep
from wattsmith.workflows.applying import changes, commands

AT_DEFAULT = 0.01  # a clock that was seen is a mean of samples
AS_FOUND_WITHIN = 0.05  # boost clocks differ between workloads
OVERCLOCKING = "The setting is above the default, which is overclocking, and `wattsmith run` never raises one"


def predict(source: str, model_file: str, objective: Objective, max_risk: float) -> Result:
    model, sweep = read_model(model_file), read_sweep(source)
    if len(sweep.workloads) > MOST_WORKLOADS:
        raise BadInput(f"{sweep.name} has {len(sweep.workloads):,} workloads, and the limit is {MOST_WORKLOADS:,}.")
    defaults = [_default(sweep, workload, model) for workload in sweep.workloads]
    workloads, predictions = [], []
    remarks: Counter[str] = Counter()
    for workload, default in zip(sweep.workloads, defaults, strict=True):
        others = [point for point in workload.points if _apart(model, point) > AT_DEFAULT / 5 and point is not default]
        usable = [point for point in others if model.grid.covers(point.setting)]
        require(sweep, "time_s", "energy_j", points=[default, *usable] if usable else [])
        more = [(point.setting, *ratios(sweep.name, point, default)) for point in usable]
        prediction = model.predict(default, more)
        if sweep.gpu and model.gpu and sweep.gpu != model.gpu:
            other = f"it ran on {shown(sweep.gpu)}, and the model is of {shown(model.gpu)}"
            prediction = replace(prediction, unlike=[other, *prediction.unlike])
        if _found_elsewhere(model, default):
            seen, usual = (words.setting(asdict(setting)) for setting in (default.place, model.default))
            other = f"its default row ran at {seen}, and the model's default is {usual}"
            prediction = replace(prediction, unlike=[other, *prediction.unlike])
        rows = _rows(model, prediction, more)
        home = _row(default.setting, (0.0, 0.0))
        predictions += [{"workload": workload.name, **row} for row in _falling([home, *rows], model.default)]
        chosen = _chosen(prediction, rows, objective, max_risk)
        workloads.append(
            _workload(workload, default, prediction, chosen or home | {"risk_pct": 0.0}, len(more), model.gpu)
        )
        if chosen and model.grid.depth(Setting(**workloads[-1]["setting"])).min() < 0:
            remarks[OVERCLOCKING] += 1
        if prediction.lacking:
            remarks[f"Guessed, which widens the intervals: {', '.join(prediction.lacking)}"] += 1
        if len(usable) < len(others):
            remarks["Rows outside the model's range of settings are not used"] += 1
    return new_result(
        "predict",
        rows=sweep.name,
        model=source_name(model_file),
        gpu=model.gpu,
        simulated=model.simulated or sweep.simulated,
        default=asdict(model.default),
        held_out=held_out(model),
        objective=objective.metric.value,
        max_slowdown_pct=round(100 * objective.max_slowdown, 9),
        notes=[
            *sweep.notes,
            *(f"{text} ({count:,} of {len(workloads):,} workloads)." for text, count in remarks.items()),
        ],
        max_risk_pct=round(100 * max_risk, 9),
        workloads=workloads,
        predictions=predictions,
    )


def held_out(model: Model) -> Result:
    keys, errors = ("time_error_pct", "energy_error_pct"), model.errors_pct
    return {"model": dict(zip(keys, errors[:2], strict=True)), "mean": dict(zip(keys, errors[2:], strict=True))}


def _apart(model: Model, point: Point) -> float:
    return float(np.abs(model.grid.depth(point.setting)).max())


def _found_elsewhere(model: Model, point: Point) -> bool:
    """A knob left as found may not be where the model found it. A core clock can also sag under load by itself."""
    core, *others = model.grid.depth(point.place).tolist()
    return bool(max(-core, *map(abs, others)) > AS_FOUND_WITHIN)


def _default(sweep: Sweep, workload: Workload, model: Model) -> Point:
    # Of rows that differ only in a knob that the model does not know, the highest.
    nearest = min(
        _falling_points(workload.points), key=lambda point: (_apart(model, point), _found_elsewhere(model, point))
    )
    if _apart(model, nearest) > AT_DEFAULT:
        raise BadInput(
            f"{sweep.name} has no row of {shown(workload.name)} at the model's default setting, "
            f"{words.setting(asdict(model.default))}. Its nearest is row {nearest.row}, at "
            f"{words.setting(asdict(nearest.setting))}. Add that row, or train a model with another --default."
        )
    return nearest


def _falling_points(points: Sequence[Point]) -> list[Point]:
    return sorted(points, key=lambda point: [-(value or math.inf) for value in astuple(point.setting)])


def _falling(rows: list[Result], default: Setting) -> list[Result]:
    knobs = ("mem_mhz", "power_limit_w", "core_mhz")
    return sorted(rows, key=lambda row: [-(row[knob] or getattr(default, knob) or math.inf) for knob in knobs])


def _rows(model: Model, prediction: Prediction, more: Sequence[tuple[Setting, float, float]]) -> list[Result]:
    """One for each of the model's settings. What was measured stands as it was."""
    assert prediction.interval is not None
    measured = {model.grid.find(setting): (time, time + power) for setting, time, power in more}
    middles = np.array([prediction.log_time, prediction.log_energy]).T.tolist()
    intervals = prediction.interval.reshape(2, 2, -1).T.tolist()
    return [
        _row(setting, measured[at]) if at in measured else _row(setting, middles[at], intervals[at])
        for at, setting in enumerate(model.settings)
    ]


def _row(setting: Setting, logs: Sequence[float], intervals: Sequence[Sequence[float]] | None = None) -> Result:
    row: Result = {**asdict(setting), "basis": "predicted" if intervals else "measured"}
    for at, figure in enumerate(("time", "energy")):
        row[f"relative_{figure}"] = _ratio(logs[at])
        row[f"relative_{figure}_interval"] = intervals and [_ratio(end) for end in intervals[at]]
    return row


def _ratio(logarithm: float) -> float:
    return float(f"{math.exp(min(logarithm, 50)):.6g}")


def _chosen(prediction: Prediction, rows: Sequence[Result], objective: Objective, max_risk: float) -> Result | None:
    within = np.array([row["relative_time"] <= 1 + objective.max_slowdown for row in rows])
    at = best(prediction, objective, max_risk, among=within)
    return None if at is None else rows[at] | {"risk_pct": round(100 * float(risks(prediction, objective)[at]), 2)}


def _workload(
    workload: Workload, default: Point, prediction: Prediction, chosen: Result, more: int, gpu: str | None
) -> Result:
    setting = Setting(chosen["core_mhz"], chosen["mem_mhz"], chosen["power_limit_w"])
    time, energy = chosen["relative_time_interval"], chosen["relative_energy_interval"]
    changed = setting != default.setting
    return {
        "workload": workload.name,
        "row_count": 1 + more,
        "unlike": list(prediction.unlike),
        "setting": asdict(setting),
        "changes": changed,
        "basis": chosen["basis"],
        "risk_pct": chosen["risk_pct"],
        "saved_pct": round(100 * (1 - chosen["relative_energy"]), 4),
        "saved_interval_pct": energy and [round(100 * (1 - end), 4) for end in reversed(energy)],
        "slowdown_pct": round(100 * (chosen["relative_time"] - 1), 4),
        "slowdown_interval_pct": time and [round(100 * (end - 1), 4) for end in time],
        "commands": commands(
            changes(setting, prediction.default) if changed else Setting(), default.place.power_limit_w, gpu
        ),
    }
