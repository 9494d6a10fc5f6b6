"""The result of `predict`, whatever its input: each workload's curves, their front, and the setting to take."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass

import numpy as np

from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.front import pareto
from wattsmith.core.objective import Objective
from wattsmith.core.prediction import Prediction
from wattsmith.core.setting import Setting
from wattsmith.core.shell_commands import changes, commands
from wattsmith.core.sweep import Point, Sweep, Workload, require
from wattsmith.core.text import shown
from wattsmith.models.curves.choice import best, risks
from wattsmith.models.curves.examples import ratios
from wattsmith.models.curves.model import Measured, Model
from wattsmith.models.source.model import SourceModel
from wattsmith.models.source.shipped import describes
from wattsmith.models.source.terms import Features
from wattsmith.store.result import Result, new_result

AT_DEFAULT = 0.01  # a clock that was seen is a mean of samples
AS_FOUND_WITHIN = 0.05  # boost clocks differ between workloads
OVERCLOCKING = "The setting is above the default, which is overclocking, and `wattsmith run` never raises one"


@dataclass(frozen=True)
class Runs:
    """What was measured of one workload."""

    default: Point
    more: Measured
    unlike: Sequence[str]


class Predictions:
    def __init__(self, model: Model | SourceModel, objective: Objective, max_risk: float) -> None:
        self._model, self._objective, self._max_risk = model, objective, max_risk
        self._workloads: list[Result] = []
        self._rows: list[Result] = []
        self._remarks: Counter[str] = Counter()

    def runs(self, sweep: Sweep, workload: Workload) -> Runs:
        model = self._model
        default = _default(sweep, workload, model)
        others = [point for point in workload.points if _apart(model, point) > AT_DEFAULT / 5 and point is not default]
        usable = [point for point in others if model.grid.covers(point.setting)]
        require(sweep, "time_s", "energy_j", points=[default, *usable] if usable else [])
        if len(usable) < len(others):
            self._remarks["Rows outside the model's range of settings are not used"] += 1
        unlike = []
        if _found_elsewhere(model, default):
            seen, usual = (words.setting(asdict(setting)) for setting in (default.place, model.grid.default))
            unlike.append(f"its default row ran at {seen}, and the model's default is {usual}")
        if sweep.gpu and model.gpu and not describes(model.gpu, sweep.gpu):
            unlike.append(f"it ran on {shown(sweep.gpu)}, and the model is of {shown(model.gpu)}")
        return Runs(default, [(point.setting, *ratios(sweep.name, point, default)) for point in usable], unlike)

    def add_source(self, name: str, features: Features, runs: Runs | None) -> None:
        assert isinstance(self._model, SourceModel)
        measured = (runs.default.power_w, runs.more) if runs else ()
        self.add(name, self._model.predict(features, *measured), runs)
        self._workloads[-1]["features"] = dict(features)

    def add(self, name: str, prediction: Prediction, runs: Runs | None) -> None:
        model, default = self._model, self._model.grid.default
        home = runs.default.setting if runs else default
        at_home = _row(home, (0.0, 0.0), None if runs else [(0.0, 0.0)] * 2)
        rows = _rows(model, prediction, runs.more if runs else ())
        ends = _pareto([at_home, *rows])
        self._rows += [{"workload": name, **row} for row in _falling([at_home, *rows], default)]
        chosen = _chosen(prediction, rows, self._objective, self._max_risk)
        found_limit_w = runs.default.place.power_limit_w if runs else None
        choice = _choice(chosen or at_home | {"risk_pct": 0.0}, home, default, found_limit_w, model.gpu)
        count, unlike = (1 + len(runs.more), runs.unlike) if runs else (0, ())
        self._workloads.append(
            {"workload": name, "row_count": count, "unlike": [*unlike, *prediction.unlike], **choice, **ends}
        )
        if chosen and model.grid.depth(Setting(**choice["setting"])).min() < 0:
            self._remarks[OVERCLOCKING] += 1
        if prediction.lacking:
            self._remarks[f"Guessed, which widens the intervals: {', '.join(prediction.lacking)}"] += 1

    def result(self, source: str, model_name: str, simulated: bool, notes: Sequence[str]) -> Result:
        model, count = self._model, len(self._workloads)
        of_source = model if isinstance(model, SourceModel) else None
        return new_result(
            "predict",
            rows=source,
            model=model_name,
            code=of_source and of_source.code,
            credit=of_source and of_source.credit,
            gpu=model.gpu,
            simulated=model.simulated or simulated,
            default=asdict(model.grid.default),
            held_out=held_out(model),
            objective=self._objective.metric.value,
            max_slowdown_pct=round(100 * self._objective.max_slowdown, 9),
            notes=[*notes, *(f"{text} ({some:,} of {count:,} workloads)." for text, some in self._remarks.items())],
            max_risk_pct=round(100 * self._max_risk, 9),
            workloads=self._workloads,
            predictions=self._rows,
        )


def held_out(model: Model | SourceModel) -> Result:
    keys, errors = ("time_error_pct", "energy_error_pct"), model.errors_pct
    return {"model": dict(zip(keys, errors[:2], strict=True)), "mean": dict(zip(keys, errors[2:], strict=True))}


def _apart(model: Model | SourceModel, point: Point) -> float:
    return float(np.abs(model.grid.depth(point.setting)).max())


def _found_elsewhere(model: Model | SourceModel, point: Point) -> bool:
    """A knob left as found may not be where the model found it. A core clock can also sag under load by itself."""
    core, *others = model.grid.depth(point.place).tolist()
    return bool(max(-core, *map(abs, others)) > AS_FOUND_WITHIN)


def _default(sweep: Sweep, workload: Workload, model: Model | SourceModel) -> Point:
    # Of rows that differ only in a knob that the model does not know, the highest.
    nearest = min(
        _falling_points(workload.points), key=lambda point: (_apart(model, point), _found_elsewhere(model, point))
    )
    if _apart(model, nearest) > AT_DEFAULT:
        raise BadInput(
            f"{sweep.name} has no row of {shown(workload.name)} at the model's default setting, "
            f"{words.setting(asdict(model.grid.default))}. Its nearest is row {nearest.row}, at "
            f"{words.setting(asdict(nearest.setting))}. Add that row, or train a model with another --default."
        )
    return nearest


def _falling_points(points: Sequence[Point]) -> list[Point]:
    return sorted(points, key=lambda point: [-(value or math.inf) for value in astuple(point.setting)])


def _falling(rows: list[Result], default: Setting) -> list[Result]:
    knobs = ("mem_mhz", "power_limit_w", "core_mhz")
    return sorted(rows, key=lambda row: [-(row[knob] or getattr(default, knob) or math.inf) for knob in knobs])


def _rows(model: Model | SourceModel, prediction: Prediction, more: Measured) -> list[Result]:
    """One for each of the model's settings. What was measured stands as it was."""
    assert prediction.interval is not None
    measured = {model.grid.find(setting): (time, time + power) for setting, time, power in more}
    middles = np.array([prediction.log_time, prediction.log_energy]).T.tolist()
    intervals = prediction.interval.reshape(2, 2, -1).T.tolist()
    return [
        _row(setting, measured[at]) if at in measured else _row(setting, middles[at], intervals[at])
        for at, setting in enumerate(model.grid.settings)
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


def _pareto(rows: Sequence[Result]) -> Result:
    """Marks the rows that no other beats in both time and energy, and gives that set's two ends."""
    front = pareto([row["relative_time"] for row in rows], [row["relative_energy"] for row in rows])
    for at, row in enumerate(rows):
        row["on_front"] = at in front
    return {"fastest": rows[front[0]], "least_energy": rows[front[-1]]}


def _choice(chosen: Result, home: Setting, default: Setting, found_limit_w: float | None, gpu: str | None) -> Result:
    setting = Setting(chosen["core_mhz"], chosen["mem_mhz"], chosen["power_limit_w"])
    time, energy = chosen["relative_time_interval"], chosen["relative_energy_interval"]
    changed = setting != home
    return {
        "setting": asdict(setting),
        "changes": changed,
        "basis": chosen["basis"],
        "risk_pct": chosen["risk_pct"],
        "saved_pct": round(100 * (1 - chosen["relative_energy"]), 4),
        "saved_interval_pct": energy and [round(100 * (1 - end), 4) for end in reversed(energy)],
        "slowdown_pct": round(100 * (chosen["relative_time"] - 1), 4),
        "slowdown_interval_pct": time and [round(100 * (end - 1), 4) for end in time],
        "commands": commands(changes(setting, default) if changed else Setting(), found_limit_w, gpu),
    }
