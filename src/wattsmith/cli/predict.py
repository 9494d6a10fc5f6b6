"""`predict`: its options, and its result as text."""

from argparse import ArgumentParser, Namespace
from pathlib import PurePath

from wattsmith.cli.values import add_goal_options, add_risk_option
from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.objective import Metric, Objective
from wattsmith.core.text import shown, source_name
from wattsmith.models.source.shipped import NAMES
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.store.result import Result

MAX_ROWS = 30
SOURCES, OTHER_SOURCES = (".cl", ".cu", ".ptx"), (".c", ".cpp", ".h", ".cuh", ".hip", ".ocl", ".cubin", ".ll")


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    hint = "a kernel's source (.cl, .cu or .ptx), or a sweep file with each workload's default row; - is standard input"
    add("rows", metavar="KERNEL|ROWS.csv", help=hint)
    hint = f"a file from `wattsmith model train`, or for source one of {', '.join(NAMES)} (default: {NAMES[0]})"
    add("--model", metavar="MODEL", help=hint)
    add_goal_options(parser)
    add_risk_option(parser)
    add = parser.add_argument_group("for a kernel's source").add_argument
    add("-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]", help="define a macro")
    add("-I", dest="includes", action="append", default=[], metavar="FOLDER", help="look for headers here too")
    add("--kernel", action="append", default=[], metavar="NAME", help="only this kernel of the file; may be repeated")
    add("--runs", metavar="ROWS.csv", help="its measured run at the default setting, and any more, to sharpen it")


def perform(options: Namespace) -> tuple[Result, list[str]]:
    objective, max_risk = Objective(Metric(options.objective), options.max_slowdown / 100), options.max_risk / 100
    suffix = PurePath(options.rows).suffix.lower()
    if suffix in SOURCES:
        from wattsmith.commands.model import predict_kernel

        model = NAMES[0] if options.model is None else options.model
        request = predict_kernel.Request(
            options.rows, model, options.defines, options.includes, options.kernel, options.runs
        )
        result = predict_kernel.predict(request, objective, max_risk)
        return result, _lines(result)
    if options.defines or options.includes or options.kernel or options.runs or suffix in OTHER_SOURCES:
        raise BadInput(
            f"{source_name(options.rows)} is not named as a kernel's source is. End its name in .cl, .cu or .ptx."
        )
    if options.model is None:
        raise BadInput(
            "rows of a sweep need a model of their GPU. Make one with `wattsmith model train`, and give --model."
        )
    from wattsmith.commands.model.predict import predict

    result = predict(options.rows, options.model, objective, max_risk)
    return result, _lines(result)


def _lines(result: Result) -> list[str]:
    (errors, mean), workloads = (result["held_out"][of] for of in ("model", "mean")), result["workloads"]
    beside = f"; the mean curve's is {mean['time_error_pct']:.1f}% and {mean['energy_error_pct']:.1f}%"
    origin = ", with SIMULATED data" * result["simulated"] + (f", of {shown(result['gpu'])}" if result["gpu"] else "")
    goal = result["objective"] if result["objective"] == "energy" else result["objective"].upper()
    head = [
        ("model", f"{result['model']}{origin}, from {words.setting(result['default'])}"),
        (
            "error",
            f"{errors['time_error_pct']:.1f}% in time and {errors['energy_error_pct']:.1f}% in energy, held out"
            + beside * bool(result["code"]),
        ),
        *([("data", shown(result["credit"], 300))] if result["credit"] else []),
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
    lines = [*run.table(head), "", *aligned(rows, text=(0, 2, 8))]
    if result["code"]:
        lines += ["", *_ends_of_fronts(workloads)]
    if len(workloads) == 1 and result["code"]:
        lines += ["", *_curve([one for one in result["predictions"] if one["on_front"]], "Pareto set")]
    elif len(workloads) == 1:
        lines += ["", *_curve(result["predictions"], "setting")]
    if len(workloads) == 1 and (command := workloads[0]["commands"]["wattsmith"]):
        lines += ["", command]
    remarks = [
        f"{shown(one['workload'])} is unlike the training set, so measure it: {'; '.join(one['unlike'])}."
        for one in workloads
        if one["unlike"]
    ] + result["notes"]
    return [*lines, *[""] * bool(remarks), *remarks]


def _ends_of_fronts(workloads: list[Result]) -> list[str]:
    def cells(end: Result) -> tuple[str, ...]:
        return words.setting(end), f"{end['relative_time']:.3f}", f"{end['relative_energy']:.3f}"

    rows = [(shown(one["workload"]), *cells(one["fastest"]), *cells(one["least_energy"])) for one in workloads]
    return aligned([("workload", "fastest", "time", "energy", "least energy", "time", "energy"), *rows], text=(0, 1, 4))


def _curve(predictions: list[Result], title: str) -> list[str]:
    stride = -(-len(predictions) // MAX_ROWS)
    rows = [(title, "time", "90% interval", "energy", "90% interval", "")]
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
