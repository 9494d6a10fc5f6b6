"""The result of `predict`, as text."""

import math
from collections.abc import Sequence

from wattsmith.core import words
from wattsmith.core.text import shown
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.report.text.model import both_errors
from wattsmith.report.text.recommend import goal
from wattsmith.results.base import Interval
from wattsmith.results.predict import PredictedPoint, PredictedWorkload, PredictResult

MAX_ROWS = 30


def lines(result: PredictResult) -> list[str]:
    workloads, points = result["workloads"], result["predictions"]
    headings = ("workload", "rows", "setting", "saved", "90% interval", "slowdown", "90% interval", "risk", "")
    text = [*run.table(_head(result)), "", *aligned([headings, *map(_cells, workloads)], text=(0, 2, 8))]
    if result["code"]:
        text += ["", *_ends_of_fronts(workloads)]
    if len(workloads) == 1:
        front = [point for point in points if point["on_front"]]
        text += ["", *(_curve(front, "Pareto set") if result["code"] else _curve(points, "setting"))]
        if command := workloads[0]["commands"]["wattsmith"]:
            text += ["", command]
    remarks = [
        f"{shown(one['workload'])} is unlike the training set, so measure it: {'; '.join(one['unlike'])}."
        for one in workloads
        if one["unlike"]
    ] + result["notes"]
    return [*text, "", *remarks] if remarks else text


def _head(result: PredictResult) -> list[tuple[str, str]]:
    model = result["model"]
    if result["simulated"]:
        model += ", with SIMULATED data"
    if result["gpu"]:
        model += f", of {shown(result['gpu'])}"
    error, mean = f"{both_errors(result['held_out']['model'])}, held out", result["held_out"]["mean"]
    if result["code"]:
        error += f"; the mean curve's is {mean['time_error_pct']:.1f}% and {mean['energy_error_pct']:.1f}%"
    return [
        ("model", f"{model}, from {words.setting(result['default'])}"),
        ("error", error),
        *([("data", shown(result["credit"], 300))] if result["credit"] else []),
        ("goal", f"{goal(result['objective'], result['max_slowdown_pct'])}; risk is the chance of breaking that"),
    ]


def _cells(workload: PredictedWorkload) -> tuple[str, ...]:
    remark = workload["basis"] if workload["changes"] else "stay at the default"
    return (
        shown(workload["workload"]),
        str(workload["row_count"]),
        words.setting(workload["setting"]),
        f"{workload['saved_pct']:z.1f}%",
        _ends(workload["saved_interval_pct"], "z.1f"),
        f"{workload['slowdown_pct']:z.1f}%",
        _ends(workload["slowdown_interval_pct"], "z.1f"),
        f"{workload['risk_pct']:.0f}%" if workload["changes"] else "",
        f"{remark}; UNLIKE the training set" if workload["unlike"] else remark,
    )


def _ends_of_fronts(workloads: Sequence[PredictedWorkload]) -> list[str]:
    def cells(end: PredictedPoint) -> tuple[str, ...]:
        return words.setting(end), f"{end['relative_time']:.3f}", f"{end['relative_energy']:.3f}"

    rows = [(shown(one["workload"]), *cells(one["fastest"]), *cells(one["least_energy"])) for one in workloads]
    return aligned([("workload", "fastest", "time", "energy", "least energy", "time", "energy"), *rows], text=(0, 1, 4))


def _curve(points: Sequence[PredictedPoint], title: str) -> list[str]:
    stride = math.ceil(len(points) / MAX_ROWS)
    rows = [(title, "time", "90% interval", "energy", "90% interval", "")]
    for at, point in enumerate(points):
        if at % stride == 0 or point["basis"] == "measured":
            time = f"{point['relative_time']:.3f}", _ends(point["relative_time_interval"], ".3f")
            energy = f"{point['relative_energy']:.3f}", _ends(point["relative_energy_interval"], ".3f")
            rows.append((words.setting(point), *time, *energy, point["basis"]))
    return aligned(rows, text=(0, 5)) + ([f"--json has all {len(points):,} settings."] if stride > 1 else [])


def _ends(interval: Interval | None, form: str) -> str:
    return f"{interval[0]:{form}} to {interval[1]:{form}}" if interval else ""
