"""`landscape`: its options."""

from argparse import ArgumentParser, Namespace

from wattsmith.cli import tune
from wattsmith.report.text.landscape import landscape_lines
from wattsmith.results.base import Result


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("cache", metavar="CACHE", help="a whole space, as a Kernel Tuner cache or T4 results")
    parser.add_argument("--objective", metavar="NAME", help="as for `tune` (default: time, and energy if recorded)")
    tune.add_direction_options(parser)


def perform(options: Namespace) -> tuple[Result, list[str]]:
    from wattsmith.commands.tune.landscape import landscape

    result = landscape(options.cache, options.objective, options.maximize)
    return result, landscape_lines(result)
