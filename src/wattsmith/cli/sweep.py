"""`sweep`: its options."""

import math
import re
import unicodedata
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path

from wattsmith.cli import paths, wrapping
from wattsmith.cli.control_options import add_control_options
from wattsmith.cli.messages import say
from wattsmith.cli.values import (
    add_cluster_options,
    add_list_options,
    add_saving_option,
    add_sudo_option,
    cluster_of,
    objective_of,
    whole,
    wishes_of,
)
from wattsmith.control.options import ControlOptions
from wattsmith.core.errors import BadInput
from wattsmith.core.masking import mask, mask_command
from wattsmith.core.text import shown
from wattsmith.core.trial import ParamLists, Span, combinations
from wattsmith.report.text.sweep import sweep_lines
from wattsmith.store.files import to_text

MAX_SETTINGS, MAX_REPEATS, MAX_NAME = 200, 100, 200
MAX_COMBINATIONS, MAX_VALUE = 1000, 200


def _name(text: str) -> str:
    name = unicodedata.normalize("NFC", text.strip())
    if not (name and name.isprintable() and len(name) <= MAX_NAME):
        raise ArgumentTypeError(f"{shown(text)!r} is not a name of 1 to {MAX_NAME} printable characters")
    return name


def _param(text: str) -> tuple[str, list[str]]:
    if not (named := re.fullmatch(r"\s*([A-Za-z][\w.-]{0,59})\s*=(.+)", text, re.ASCII | re.DOTALL)):
        raise ArgumentTypeError(f"{shown(text)!r} is not a name with its values, written like batch=32,64,128")
    name, parts = named[1], re.split(r"(?<!\\),", named[2])
    values = [part.replace("\\,", ",").strip() for part in parts]
    for value in values:
        if not (value.isprintable() and unicodedata.is_normalized("NFC", value) and len(value) <= MAX_VALUE):
            raise ArgumentTypeError(
                f"a value of {name} is not up to {MAX_VALUE} printable characters, in Unicode's NFC"
            )
        if mask(f"{name}={value}", certain_only=True) != f"{name}={value}":
            raise ArgumentTypeError(f"a value of {name} looks like a secret, and would be written to the file")
    return name, list(dict.fromkeys(values))


def _lists(options: Namespace, command: Sequence[str]) -> ParamLists:
    lists: dict[str, list[str]] = {}
    for name, values in options.param:
        if name in lists:
            raise BadInput(f"--param {name} is given twice. List all its values in one, with commas between them.")
        if not any(f"{{{name}}}" in word for word in command):
            raise BadInput(f"the command has no {{{name}}}, so --param {name} would change nothing. Put it in.")
        lists[name] = values
    if (count := math.prod(map(len, lists.values()))) > MAX_COMBINATIONS:
        raise BadInput(f"the values of --param make {count:,} combinations. List fewer, up to {MAX_COMBINATIONS:,}.")
    return lists


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="SWEEP.csv", help="the file to add trials to, and to resume from")
    how_many = parser.add_mutually_exclusive_group()
    budget = "how many to try, with the one as found (default: 8, and one for each further value of a parameter)"
    how_many.add_argument("--settings", type=whole(1, MAX_SETTINGS), metavar="N", help=budget)
    how_many.add_argument("--grid", action="store_true", help="try every setting")
    add("--repeats", type=whole(1, MAX_REPEATS), default=2, metavar="N", help="trials of each setting (default: 2)")
    add_list_options(parser)
    hint = "try these values in place of {NAME} in the command, against the first; give it once for each name"
    add("--param", type=_param, action="append", default=[], metavar="NAME=A,B", help=hint)
    spans = [span.value for span in Span]
    add("--span", type=str.lower, choices=spans, help="the part of a run to measure (default: the first that it has)")
    add("--workload", type=_name, metavar="NAME", help="what the file calls this command (default: its script)")
    add("--app", type=_name, metavar="NAME", help="the program that it is a variant of (default: the workload)")
    add_control_options(parser)
    add_saving_option(parser)
    add_sudo_option(parser)
    wrapping.add_job_options(parser)
    add_cluster_options(parser)


def perform(options: Namespace) -> int:
    command, asked = wrapping.command_of(options), ControlOptions(objective_of(options), options.knobs)
    output, requested, lists = Path(options.output), wishes_of(options), _lists(options, command)
    from wattsmith.commands.sweep.command import sweep
    from wattsmith.commands.sweep.runs import name_of, substituted
    from wattsmith.commands.sweep.scope import SweepRequest
    from wattsmith.sweeping.planner import usual_settings

    try:
        workload = options.workload or _name(name_of(mask_command(substituted(command, combinations(lists)[0]))))
    except ArgumentTypeError as error:
        raise BadInput(f"{error}. Give --workload.") from None
    request = SweepRequest(
        command,
        output,
        workload,
        options.app,
        asked,
        settings=None if options.grid else options.settings or usual_settings(lists),
        repeats=options.repeats,
        requested=requested,
        span=options.span and Span(options.span),
        sudo=options.sudo,
        progress_regex=options.progress_regex,
        cluster=cluster_of(options),
        lists=lists,
    )
    status, result = sweep(request, say)
    for line in sweep_lines(result):
        say(line)
    if options.json:
        paths.write(options, "--json", to_text(result))
    return status
