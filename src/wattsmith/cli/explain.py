"""`model explain`: its options, and its result as text."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from wattsmith.cli.values import clocks
from wattsmith.core import explanation, words
from wattsmith.core.extras import extra
from wattsmith.core.text import shown
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.store.result import Result

MAX_COUNTERS = 8


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sweep", metavar="SWEEP.csv", help="a sweep with power and counters; - reads standard input")
    add("--default", type=clocks, metavar="CORE[/MEM]", help="the clocks to explain (default: as found, or highest)")


def perform(options: Namespace) -> tuple[Result, list[str]]:
    with extra("models"):
        from wattsmith.commands.model.explain import explain

    result = explain(options.sweep, options.default)
    return result, _lines(result)


def _lines(result: Result) -> list[str]:
    counters = {counter["counter"]: counter for counter in result["counters"]}
    setting = words.setting(result["default"]) if result["default"] else "each workload's highest"
    basis = "SIMULATED" if result["simulated"] else "measured"
    sizes = f"{len(result['workloads']):,} workloads of {result['program_count']:,} programs"
    held_out = explanation.held_out(result["program_count"], result["fold_count"])
    return [
        *run.table([("sweep", f"{result['sweep']} ({basis}), {sizes}"), ("setting", setting)]),
        "",
        "What drives power (predicted, with the other counters as they were):",
        *(f"  {finding}" for finding in result["findings"]),
        "",
        f"How far to trust that: {result['trust']}.",
        *(f"  {caution}" for caution in result["cautions"]),
        "",
        *aligned(
            [("importance", "shuffled", "splits", "top three"), *map(_counter, result["counters"][:MAX_COUNTERS])]
        ),
        *([f"and {len(counters) - MAX_COUNTERS:,} more, in --json"] if len(counters) > MAX_COUNTERS else []),
        "",
        f"Predicted power, holding out {held_out}:",
        *aligned([("model", "error", "90% interval", "RMS"), *map(_model, result["models"])]),
        "",
        "One tree, with the mean power in each branch:",
        *_tree(result["tree"], "all", counters),
        *([""] if result["notes"] else []),
        *result["notes"],
    ]


def _counter(counter: Result) -> tuple[str, ...]:
    return (
        shown(counter["counter"], 60),
        f"{counter['shuffle_rise_pct']:+z,.0f}%",
        f"{counter['split_importance']:.0f}",
        f"{counter['top_three_pct']:.0f}%",
    )


def _model(model: Result) -> tuple[str, ...]:
    low, high = model["error_interval_pct"]
    error, rms = f"{model['error_pct']:,.1f}%", explanation.quantity(model["rms_error_w"], "W")
    return explanation.MODELS[model["model"]], error, f"{low:,.1f} to {high:,.1f}", rms


def _tree(node: Result, label: str, counters: Result, indent: str = "  ") -> Iterator[str]:
    yield f"{indent}{label}: {words.figure(node['power_w'])} W ({node['workload_count']:,} workloads)"
    if (name := node["counter"]) is not None:
        threshold = explanation.quantity(node["threshold"], counters[name]["unit"])
        for side, sign in (("below", "<="), ("above", ">")):
            yield from _tree(node[side], f"{shown(name, 60)} {sign} {threshold}", counters, indent + "  ")
