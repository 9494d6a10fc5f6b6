"""`model train`, `model evaluate` and `model explain`: their options, and the first two's results as text."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

from wattsmith.cli import explain, show
from wattsmith.cli.columns import aligned
from wattsmith.cli.paths import keep_apart
from wattsmith.cli.values import add_goal_options, add_risk_option, clocks
from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.extras import extra
from wattsmith.core.methods import METHODS
from wattsmith.core.objective import Metric, Objective
from wattsmith.core.sweep import listed, shown
from wattsmith.job.user import User
from wattsmith.store.result import Result, check_destination, source_name


def add_options(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", title="actions", metavar="ACTION", required=True)

    def action(name: str, purpose: str) -> ArgumentParser:
        sub = actions.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        sub.add_argument("--json", default=SUPPRESS, metavar="FILE", help="write the result to this file; - prints it")
        return sub

    train = action("train", "learn to predict time and energy from a workload's default row")
    evaluate = action("evaluate", "show how well that works on programs held out of training")
    explain.add_options(action("explain", "say which counters drive power, and how far to trust that"))
    for sub in (train, evaluate):
        add = sub.add_argument
        add("sweep", metavar="SWEEP.csv", help="sweeps of several programs on one GPU; - reads standard input")
        add(
            "--default",
            type=clocks,
            metavar="CORE[/MEM]",
            help="the row to predict from (default: as found, or highest)",
        )
        add("--method", type=str.lower, choices=METHODS, help="use this one alone (default: blend by held-out error)")
    train.add_argument("-o", "--output", required=True, metavar="MODEL", help="the file to write")
    add_goal_options(evaluate)
    add_risk_option(evaluate)


def perform(options: Namespace) -> tuple[Result, list[str]]:
    if options.action == "explain":
        return explain.perform(options)
    output = options.output if options.action == "train" else None
    keep_apart([options.sweep], "the sweep itself", {"-o": output, "--json": options.json})
    if output is not None:
        _check_output(output)
    with extra("models"):
        from wattsmith.workflows import model

    if output is None:
        objective = Objective(Metric(options.objective), options.max_slowdown / 100)
        result = model.evaluate(options.sweep, options.default, options.method, objective, options.max_risk / 100)
        return result, _evaluated(result)
    result, written = model.train(options.sweep, options.default, options.method, Path(output))
    if written:
        User.calling().give(written)
    return result, _trained(result)


def _check_output(output: str) -> None:
    if output == "-":
        raise BadInput("a model cannot go to standard output. Give -o a file, such as model.json.")
    if Path(output).suffix.lower() in (".csv", ".tsv"):  # as when `-o *.csv` takes a sweep for the model
        raise BadInput(f"{source_name(output)} is named like a sweep, but -o names the model. Try model.json.")
    check_destination(Path(output), "-o")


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

    weights = result["weights"]["from_default"]
    shares = {name: (weights["time"][name] + weights["energy"][name]) / 2 for name in METHODS}
    blend = ", ".join(
        f"{name} {share:.0%}" for name, share in sorted(shares.items(), key=lambda it: -it[1]) if share >= 0.01
    )
    rows = [
        *_head(result),
        ("methods", blend),
        ("error", f"{pair(result['held_out']['model'])}, on held-out programs; `model evaluate` is stricter"),
        ("baseline", f"{pair(result['held_out']['mean'])}, for the mean curve"),
        ("model", source_name(result["model"])),
    ]
    return [*show.table(rows), *result["notes"]]


def _evaluated(result: Result) -> list[str]:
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
    return [*head, "", *aligned(rows), "", verdict, *flagged, *result["notes"]]
