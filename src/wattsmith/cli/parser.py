"""The command line. It is argparse because the job waits while it loads."""

import argparse
from typing import NoReturn

from wattsmith.cli.commands import ON_FILES
from wattsmith.cli.run import add_model_option, add_node_options
from wattsmith.cli.run import add_options as add_run_options
from wattsmith.cli.sweep import add_options as add_sweep_options
from wattsmith.cli.values import add_goal_options, add_host_option, add_knobs_option, add_sudo_option, number
from wattsmith.core.errors import BadInput
from wattsmith.core.version import VERSION

WRAPPERS = ("run", "measure", "sweep")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}. See `{self.prog} --help`.")


def build() -> argparse.ArgumentParser:
    parser = _Parser(prog="wattsmith", description="Cut the energy of GPU jobs, within a slowdown that you choose.")
    parser.add_argument("--version", action="version", version=f"wattsmith {VERSION}")
    commands = parser.add_subparsers(dest="name", title="commands", metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        usage = "%(prog)s [options] -- CMD [ARG...]" if name in WRAPPERS else None
        # No abbreviations: a later option would break the scripts that used one.
        sub = commands.add_parser(name, help=purpose, description=purpose, usage=usage, allow_abbrev=False)
        dash = "" if name in WRAPPERS else "; - prints it instead of the text"
        sub.add_argument("--json", metavar="FILE", help=f"write the result to this file{dash}")
        return sub

    run = command("run", "run a job with less energy, within a slowdown")
    measure = command("measure", "measure a job's energy, as `time` does its time")
    sweep = command("sweep", "measure a command's time and energy across clocks and power limits")
    add_sweep_options(sweep)
    for name, (module, purpose) in ON_FILES.items():
        module.add_options(command(name, purpose))
    demo = command("demo", "watch the governor on a simulated job")
    command("doctor", "show what this machine can measure and set")
    restore = command("restore", "put back the settings that a killed run left changed")

    for sub in (run, sweep, demo):
        add_goal_options(sub)
        add_host_option(sub)
        add_knobs_option(sub)
    for sub in (run, sweep, restore):
        add_sudo_option(sub)
    for sub in (run, measure, sweep):
        hint = r"count steps in the job's output, as in 'step (\d+)'; 'tqdm' reads tqdm's bars"
        sub.add_argument("--progress-regex", metavar="RE", help=hint)
        sub.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    for sub in (run, measure, demo):
        sub.add_argument("--price-per-kwh", type=number("", 1e9), metavar="PRICE", help="in any currency")
        sub.add_argument("--co2-g-per-kwh", type=number("", 1e9), metavar="GRAMS", help="your grid's carbon intensity")
    for sub in (run, measure):
        sub.add_argument("--metrics-file", metavar="FILE", help="keep live figures in this file, for Prometheus")
        add_node_options(sub)
    add_run_options(run)
    add_model_option(demo)
    demo.add_argument("--seed", type=int, default=0, help="draws the simulated job's noise")
    return parser
