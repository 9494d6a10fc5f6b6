"""The `wattsmith` command. Each workflow is imported on use, so that a job starts without waiting for the others."""

import signal
import sys
from argparse import Namespace
from io import TextIOWrapper
from pathlib import Path
from time import monotonic
from typing import NoReturn

from wattsmith.cli import parser, run, show, sweep
from wattsmith.cli.commands import ON_FILES
from wattsmith.cli.messages import say
from wattsmith.core.errors import BadInput, CannotStart, WattsmithError
from wattsmith.job.process import end_like
from wattsmith.job.user import User
from wattsmith.store.files import to_text
from wattsmith.store.result import Result, check_destination, write_result

SCROLLED_AWAY_S = 120  # an older note is said again with the summary


def main() -> NoReturn:
    arguments = sys.argv[1:]
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' names may be beyond the terminal's encoding
    try:
        status = _dispatch(arguments)
    except WattsmithError as error:
        say(str(error))
        wraps = arguments[:1] and arguments[0] in parser.WRAPPERS  # a 2 could be taken for the job's own
        status = error.exit_status if isinstance(error, CannotStart) else 125 if wraps else 2
    except KeyboardInterrupt:
        status = -signal.SIGINT
    except BrokenPipeError:
        status = -signal.SIGPIPE
    sys.exit(end_like(status))


def _dispatch(arguments: list[str]) -> int:
    options = parser.build().parse_args(arguments or ["--help"])
    if options.name is None:
        raise BadInput("no command was given. See `wattsmith --help`.")
    if options.json not in (None, "-"):
        check_destination(Path(options.json))
    if options.name in parser.WRAPPERS:
        return _wrap(options)

    status = 0
    if options.name == "demo":
        from wattsmith.workflows.demo import demo

        result = demo(run.guided_rules(options), run.tariff(options), options.seed)
        lines = show.demo(result)
    elif options.name in ON_FILES:
        result, lines = ON_FILES[options.name][0].perform(options)
        status = _status(result)
    elif options.name == "doctor":
        from wattsmith.workflows.doctor import doctor

        result = doctor()
        lines = show.doctor(result)
    else:
        from wattsmith.workflows.restore import restore

        result = restore(options.sudo)
        lines = show.restore(result)
        status = int(any(gpu["state"] == "failed" for gpu in result["gpus"]))
    print(to_text(result) if options.json == "-" else "\n".join([*lines, ""]), end="", flush=True)
    if options.json not in (None, "-"):
        _save(options.json, result)
    return status


def _status(result: Result) -> int:
    """A tuner or a benchmark prints what it has, however it ended."""
    if result.get("finished") is False:
        return -signal.SIGINT
    failed = any(row.get("failure") for row in result.get("results", ()))
    return int(failed or result.get("restored") is False or result.get("best", True) is None)


def _wrap(options: Namespace) -> int:
    from wattsmith.workflows.run import attach, wrap

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    pid = options.pid if options.name == "run" else None
    if pid and command:
        raise BadInput("--pid attaches to a running job, so it takes no command. Give one or the other.")
    if pid and options.progress_regex is not None:
        raise BadInput("the output of a running job cannot be read. Leave out --progress-regex.")
    if not pid and (not command or not command[0]):
        raise BadInput(f"no job was given. Put it after two dashes: wattsmith {options.name} -- python train.py")
    if options.json == "-" and not pid:
        raise BadInput("standard output belongs to the job, so --json cannot be -. Give it a file.")
    if options.name == "sweep":
        status, result = sweep.perform(options, command, run.rules(options), say)
        if options.json:
            _save(options.json, result)
        return status
    request = run.request(options, command)
    said_s: dict[str, float] = {}

    def on_note(note: str) -> None:
        said_s[note] = monotonic()
        say(note)

    status, sum_up = attach(pid, request, on_note) if pid else wrap(request, on_note)
    try:
        result = sum_up()
        old_notes = [note for note, at_s in said_s.items() if monotonic() - at_s > SCROLLED_AWAY_S]
        for line in (*old_notes, *show.summary(result)):
            say(line)
        if options.json == "-":
            print(to_text(result), end="", flush=True)
        elif request.output and (path := request.output.save(result)):
            User.calling().give(path)
            if path != request.output.path.resolve():
                say(f"Another node has written {options.json}, so this node's result is in {path}.")
    except Exception as error:  # the job's status still matters more
        say(str(error) if isinstance(error, WattsmithError) else f"The summary failed ({error!r}). Please report this.")
    return status


def _save(destination: str, result: Result) -> None:
    if path := write_result(Path(destination), result):
        User.calling().give(path)
