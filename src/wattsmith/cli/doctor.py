"""`wattsmith doctor`."""

from argparse import ArgumentParser, Namespace

from wattsmith.cli.messages import say
from wattsmith.cli.values import add_sudo_option
from wattsmith.commands.doctor.machine import doctor
from wattsmith.core.errors import BadInput
from wattsmith.report.text.machine import doctor_lines
from wattsmith.results.machine import DoctorResult


def add_options(parser: ArgumentParser) -> None:
    hint = "also change an unused GPU's settings under a load of its own, for up to a minute, and see what holds"
    parser.add_argument("--test-control", action="store_true", help=hint)
    add_sudo_option(parser)


def perform(options: Namespace) -> tuple[DoctorResult, list[str]]:
    result: DoctorResult
    if options.test_control:
        from wattsmith.commands.doctor.control import test_control

        result = test_control(options.sudo, say)
    elif options.sudo:
        raise BadInput("by itself `doctor` only reads, and needs no rights. Leave out --sudo, or add --test-control.")
    else:
        result = doctor()
    return result, doctor_lines(result)
