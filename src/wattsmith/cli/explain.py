"""`model explain`: its options."""

from argparse import ArgumentParser, Namespace

from wattsmith.cli.values import setting
from wattsmith.core.extras import extra
from wattsmith.report.text.explain import lines
from wattsmith.results.explain import ExplainResult


def add_counters_option(parser: ArgumentParser) -> None:
    hint = "take workloads' counters from a CSV of Nsight Compute; may be repeated"
    parser.add_argument("--counters", action="append", default=[], metavar="NCU.csv", help=hint)


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sweep", metavar="SWEEP.csv", help="a sweep with power and counters; - reads standard input")
    hint = "the row to explain: 1410, 1410/877 or 270W (default: as found, or highest)"
    add("--default", type=setting, metavar="ROW", help=hint)
    add_counters_option(parser)


def perform(options: Namespace) -> tuple[ExplainResult, list[str]]:
    with extra("models"):
        from wattsmith.commands.model.explain import explain

    result = explain(options.sweep, options.default, options.counters)
    return result, lines(result)
