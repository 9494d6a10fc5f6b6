"""`predict`: its options, and its result as text."""

from argparse import ArgumentParser, Namespace

from wattsmith.cli import show
from wattsmith.cli.columns import aligned
from wattsmith.cli.paths import keep_apart
from wattsmith.cli.values import add_goal_options, add_risk_option
from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.objective import Metric, Objective
from wattsmith.core.sweep import shown
from wattsmith.store.result import Result

MOST_ROWS = 30


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "rows", metavar="ROWS.csv", help="each workload's row at the default setting, and any more; - is standard input"
    )
    add("--model", metavar="MODEL", help="a file from `wattsmith model train`")
    add_goal_options(parser)
    add_risk_option(parser)


def perform(options: Namespace) -> tuple[Result, list[str]]:
    if options.model is None:
        raise BadInput(
            "rows of a sweep need a model of their GPU. Make one with `wattsmith model train`, and give --model."
        )
    keep_apart([options.rows, options.model], "an input", {"--json": options.json})
    from wattsmith.workflows.predict import predict

    objective = Objective(Metric(options.objective), options.max_slowdown / 100)
    result = predict(options.rows, options.model, objective, options.max_risk / 100)
    return result, _lines(result)


def _lines(result: Result) -> list[str]:
    errors, workloads = result["held_out"]["model"], result["workloads"]
    origin = ", with SIMULATED data" * result["simulated"] + (f", of {shown(result['gpu'])}" if result["gpu"] else "")
    goal = result["objective"] if result["objective"] == "energy" else result["objective"].upper()
    head = [
        ("model", f"{result['model']}{origin}, from {words.setting(result['default'])}"),
        ("error", f"{errors['time_error_pct']:.1f}% in time and {errors['energy_error_pct']:.1f}% in energy, held out"),
        ("goal", f"least {goal} within {result['max_slowdown_pct']:g}% slowdown; risk is the chance of breaking that"),
    ]
    rows: list[tuple[str, ...]] = [
        ("workload", "rows", "setting", "saved", "90% interval", "slowdown", "90% interval", "risk", "")
    ]
    for one in workloads:
        remark = one["basis"] if one["changes"] else "stay at the default"
        figures = [
            cell
            for name in ("saved", "slowdown")
            for cell in (f"{one[f'{name}_pct']:z.1f}%", _ends(one[f"{name}_interval_pct"], "z.1f"))
        ]
        figures.append(f"{one['risk_pct']:.0f}%" * one["changes"])
        remark += "; UNLIKE the training set" * bool(one["unlike"])
        rows.append((shown(one["workload"]), str(one["row_count"]), words.setting(one["setting"]), *figures, remark))
    lines = [*show.table(head), "", *aligned(rows, text=(0, 2, 8))]
    if len(workloads) == 1:
        lines += ["", *_curve(result["predictions"])]
    if len(workloads) == 1 and (command := workloads[0]["commands"]["wattsmith"]):
        lines += ["", command]
    remarks = [
        f"{shown(one['workload'])} is unlike the training set, so measure it: {'; '.join(one['unlike'])}."
        for one in workloads
        if one["unlike"]
    ] + result["notes"]
    return [*lines, *[""] * bool(remarks), *remarks]


def _curve(predictions: list[Result]) -> list[str]:
    stride = -(-len(predictions) // MOST_ROWS)
    rows = [("setting", "time", "90% interval", "energy", "90% interval", "")]
    for at, one in enumerate(predictions):
        if at % stride == 0 or one["basis"] == "measured":
            time, energy = (
                (f"{one[f'relative_{name}']:.3f}", _ends(one[f"relative_{name}_interval"], ".3f"))
                for name in ("time", "energy")
            )
            rows.append((words.setting(one), *time, *energy, one["basis"]))
    return aligned(rows, text=(0, 5)) + [f"--json has all {len(predictions):,} settings."] * (stride > 1)


def _ends(interval: list[float] | None, form: str) -> str:
    return f"{interval[0]:{form}} to {interval[1]:{form}}" if interval else ""
