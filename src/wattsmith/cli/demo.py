"""`wattsmith demo`."""

from argparse import ArgumentParser, Namespace

from wattsmith.cli import values
from wattsmith.cli.control_options import add_control_options, add_model_option, with_model
from wattsmith.report.text.demo import lines
from wattsmith.results.run import DemoResult


def add_options(parser: ArgumentParser) -> None:
    add_control_options(parser)
    values.add_tariff_options(parser)
    add_model_option(parser)
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="of the simulated job's noise (default: 0)")


def perform(options: Namespace) -> tuple[DemoResult, list[str]]:
    from wattsmith.commands.demo import demo

    result = demo(with_model(options), values.tariff_of(options), options.seed)
    return result, lines(result)
