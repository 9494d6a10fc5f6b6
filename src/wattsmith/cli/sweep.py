"""`wattsmith sweep`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence

from wattsmith.core.errors import Unavailable
from wattsmith.devices.discover import discover
from wattsmith.store.result import Result
from wattsmith.workflows.crew import Rules


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="SWEEP.csv", help="the file to add trials to")


def perform(options: Namespace, command: Sequence[str], rules: Rules, say: Callable[[str], None]) -> tuple[int, Result]:
    raise Unavailable(discover().no_gpu or "sweep cannot measure yet.")
