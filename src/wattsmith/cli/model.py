"""`wattsmith model`: parse and run `train` and `evaluate`, and pass `explain` and `collect` on to their modules."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path

from wattsmith.cli import collect, explain, paths
from wattsmith.cli.values import add_goal_options, add_risk_option, budget_of, setting
from wattsmith.core.errors import BadInput
from wattsmith.core.extras import extra
from wattsmith.core.methods import METHODS, SVR
from wattsmith.core.objective import Metric, Objective
from wattsmith.core.text import source_name
from wattsmith.report.text.model import evaluated, trained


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
        hint = "the row to predict from: 1410, 1410/877 or 270W (default: as found, or highest)"
        add("--default", type=setting, metavar="ROW", help=hint)
        hint = "use this one alone (default: blend by held-out error)"
        add("--method", type=str.lower, choices=(*METHODS, SVR) if sub is train else METHODS, help=hint)
        hint = "learn only from the static_* columns, to predict from a kernel's source"
        add("--source", action="store_true", help=hint)
        explain.add_counters_option(sub)
    hint = "train on this sweep instead of holding programs out, as with micro-benchmarks; implies --source"
    evaluate.add_argument("--train", metavar="OTHER.csv", help=hint)
    train.set_defaults(train=None)
    train.add_argument("-o", "--output", required=True, metavar="MODEL", help="the file to write")
    add_goal_options(evaluate)
    add_risk_option(evaluate)


def perform(options: Namespace) -> tuple[Mapping[str, object], list[str]]:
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
        from wattsmith.commands.model import train

    sweep = options.sweep, options.default, options.method
    if output is None:
        objective = Objective(Metric(options.objective), budget_of(options))
        evaluation = train.evaluate(
            *sweep, objective, options.max_risk / 100, source_only, options.train, options.counters
        )
        return evaluation, evaluated(evaluation)
    result, text = train.train(*sweep, Path(output), source_only, options.counters)
    paths.write(options, "-o", text)
    return result, trained(result)
