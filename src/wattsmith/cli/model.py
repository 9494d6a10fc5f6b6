"""`model train`, `model evaluate` and `model explain`: their options, and the first two's results as text."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

from wattsmith.cli import collect, explain, paths
from wattsmith.cli.values import add_goal_options, add_risk_option, clocks
from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.extras import extra
from wattsmith.core.methods import METHODS, SVR
from wattsmith.core.objective import Metric, Objective
from wattsmith.core.text import listed, shown, source_name
from wattsmith.report.text import model_source
from wattsmith.report.text import run as show
from wattsmith.report.text.columns import aligned
from wattsmith.store.result import Result


def add_options(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", title="actions", metavar="ACTION", required=True)

    def action(name: str, purpose: str) -> ArgumentParser:
        sub = actions.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        hint = "write the result to this file; - prints it instead of the text"
        sub.add_argument("--json", default=SUPPRESS, metavar="FILE", help=hint)
        return sub

    train = action("train", "learn to predict time and energy from a workload's default row, or its source")
    evaluate = action("evaluate", "show how well that works on programs held out of training")
    explain.add_options(action("explain", "say which counters drive power, and how far to trust that"))
    collect.add_options(action("collect", "sweep about a hundred micro-benchmarks, to train a model of kernel source"))
    for sub in (train, evaluate):
        add = sub.add_argument
        add("sweep", metavar="SWEEP.csv", help="sweeps of several programs on one GPU; - reads standard input")
        add(
            "--default",
            type=clocks,
            metavar="CORE[/MEM]",
            help="the row to predict from (default: as found, or highest)",
        )
        hint = "use this one alone (default: blend by held-out error)"
        add("--method", type=str.lower, choices=(*METHODS, *[SVR] * (sub is train)), help=hint)
        add(
            "--source",
            action="store_true",
            help="learn only from the static_* columns, to predict from a kernel's source",
        )
    hint = "train on this sweep instead of holding programs out, as with micro-benchmarks; implies --source"
    evaluate.add_argument("--train", metavar="OTHER.csv", help=hint)
    train.set_defaults(train=None)
    train.add_argument("-o", "--output", required=True, metavar="MODEL", help="the file to write")
    add_goal_options(evaluate)
    add_risk_option(evaluate)


def perform(options: Namespace) -> tuple[Result, list[str]]:
    if options.action == "explain":
        return explain.perform(options)
    if options.action == "collect":
        return collect.perform(options)
    output = options.output if options.action == "train" else None
    source_only = options.source or options.method == SVR or options.train is not None
    if source_only and options.method in METHODS:
        raise BadInput(f"--method {options.method} predicts from a measured run, not from source. Leave it out.")
    if output and Path(output).suffix.lower() in (".csv", ".tsv"):
        raise BadInput(f"{source_name(output)} is named like a sweep, but -o names the model. Try model.json.")
    with extra("models"):
        from wattsmith.commands.model import train as model

    sweep = options.sweep, options.default, options.method
    if output is None:
        objective = Objective(Metric(options.objective), options.max_slowdown / 100)
        result = model.evaluate(*sweep, objective, options.max_risk / 100, source_only, options.train)
        return result, _evaluated(result)
    result, text = model.train(*sweep, Path(output), source_only)
    paths.write(options, "-o", text)
    return result, _trained(result)


def _head(result: Result) -> list[tuple[str, str]]:
    basis = ("SIMULATED" if result["simulated"] else "measured") + (
        f" on {shown(result['gpu'])}" if result["gpu"] else ""
    )
    sizes = f"{result['workload_count']:,} workloads of {result['program_count']:,} programs"
    return [
        ("sweep", f"{result['sweep']} ({basis}), {sizes}"),
        ("default", f"{words.setting(result['default'])}, and {result['setting_count']:,} other settings"),
    ]


def _trained(result: Result) -> list[str]:
    def pair(errors: Result) -> str:
        return f"{errors['time_error_pct']:.1f}% in time and {errors['energy_error_pct']:.1f}% in energy"

    rows = _head(result)
    if result["weights"]:
        weights = result["weights"]["from_default"]
        shares = {name: (weights["time"][name] + weights["energy"][name]) / 2 for name in METHODS}
        ranked = sorted(shares.items(), key=lambda it: -it[1])
        rows += [
            ("methods", ", ".join(f"{name} {share:.0%}" for name, share in ranked if share >= 0.01)),
            ("error", f"{pair(result['held_out']['model'])}, on held-out programs; `model evaluate` is stricter"),
            ("baseline", f"{pair(result['held_out']['mean'])}, for the mean curve"),
        ]
    if source := result["from_source"]:
        rows += [
            ("source", f"{model_source.features(source)}, by the method {source['method']}"),
            ("error", f"{pair(source['held_out']['model'])}, on held-out programs, from source alone"),
            ("baseline", f"{pair(source['held_out']['mean'])}, for the mean curve"),
        ]
    return [*show.table([*rows, ("model", source_name(result["model"]))]), *result["notes"]]


def _evaluated(result: Result) -> list[str]:
    lines = _from_runs(result) if "from_default" in result else show.table(_head(result))
    if result["from_source"]:
        lines += [*[""] * ("from_default" in result), *model_source.evaluated(result["from_source"])]
    return [*lines, *result["notes"]]


def _from_runs(result: Result) -> list[str]:
    tasks = [result["from_default"], result["with_two_rows"]]

    def pairs(label: str, of: str, figure: str) -> tuple[str, ...]:
        found = [task and task["errors"][of] for task in tasks]
        return label, *(f"{one[f'time_{figure}']:.1f} / {one[f'energy_{figure}']:.1f}" if one else "" for one in found)

    rows = [
        ("error of time / energy, %", "from the default row", "with two more rows"),
        pairs("the model", "model", "error_pct"),
        pairs("the mean curve", "mean", "error_pct"),
        *(pairs(f"{name} alone", name, "error_pct") for name in METHODS if name != "mean"),
        pairs("90% intervals cover", "model", "covered_pct"),
    ]
    folds = result["fold_count"]
    held = "each program in turn" if folds == result["program_count"] else f"whole programs, in {folds} groups"
    chosen, count = result["choices"], result["workload_count"]
    kept = (
        "there was nothing to save"
        if chosen["kept_pct"] is None
        else f"kept {chosen['kept_pct']:.0f}% of the best saving"
    )
    verdict = (
        f"Choosing within {result['max_slowdown_pct']:g}% from the default row broke that limit for "
        f"{chosen['broke_count']:,} of {count:,} workloads, and {kept}."
    )
    unlike = [one["workload"] for one in result["workloads"] if one["unlike"]]
    flagged = [f"Unlike the other programs: {listed(unlike)}."] * bool(unlike)
    head = show.table([*_head(result), ("held out", held)])
    return [*head, "", *aligned(rows), "", verdict, *flagged]
