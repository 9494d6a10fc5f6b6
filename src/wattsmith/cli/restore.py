"""`wattsmith restore`."""

from argparse import ArgumentParser, Namespace

from wattsmith.cli.values import add_sudo_option
from wattsmith.commands.restore import restore
from wattsmith.report.text.machine import restore_lines
from wattsmith.results.machine import RestoreResult


def add_options(parser: ArgumentParser) -> None:
    add_sudo_option(parser)


def perform(options: Namespace) -> tuple[RestoreResult, list[str]]:
    result = restore(options.sudo)
    return result, restore_lines(result)
