"""`wattsmith restore`."""

from argparse import ArgumentParser, Namespace

from wattsmith.cli.values import add_sudo_option
from wattsmith.commands.restore import restore
from wattsmith.store.result import Result

FORMS = {
    "restored": "{id}: restored",
    "in_use": "{id}: left alone, because {note}",
    "not_visible": "{id}: not restored, and its journal is kept: {note}",
    "failed": "{id}: NOT restored, and its journal is kept: {note}",
}


def add_options(parser: ArgumentParser) -> None:
    add_sudo_option(parser)


def perform(options: Namespace) -> tuple[Result, list[str]]:
    result = restore(options.sudo)
    return result, [FORMS[gpu["state"]].format(**gpu) for gpu in result["gpus"]] or ["Nothing to restore."]
