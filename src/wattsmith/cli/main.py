"""The `wattsmith` command: how it ends, and where its result goes."""

import gc
import signal
import sys
from contextlib import ExitStack
from io import TextIOWrapper
from typing import Any, NoReturn, TypedDict

from wattsmith.cli import commands, parser, paths
from wattsmith.cli.messages import say
from wattsmith.core.errors import BadInput, CannotStart, Terminated, WattsmithError
from wattsmith.job.process import end_like
from wattsmith.runtime.blas import use_one_thread
from wattsmith.runtime.progress import stage
from wattsmith.runtime.progress_line import showing_progress
from wattsmith.store.files import to_text

GC_OBJECTS = 100_000  # between collections. Imports and tables make many objects, and little garbage


class _StatusKeys(TypedDict, total=False):
    """The keys that decide the exit status. Each means the same in every result that has it."""

    kind: str
    finished: bool
    restored: bool | None
    best: object
    results: list[dict[str, Any]]
    checks: list[dict[str, Any]]
    gpus: list[dict[str, Any]]


def _terminate(number: int, _: object) -> NoReturn:
    raise Terminated(number)


def main() -> NoReturn:
    use_one_thread()
    arguments = sys.argv[1:]
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' names may be beyond the terminal's encoding
    try:
        status = _dispatch(arguments)
    except WattsmithError as error:
        say(str(error))
        wraps = arguments[:1] and arguments[0] in commands.WRAPPERS  # a 2 could be taken for the job's own
        status = error.exit_status if isinstance(error, CannotStart) else 125 if wraps else 2
    except KeyboardInterrupt:
        status = -signal.SIGINT
    except Terminated as error:
        status = -error.args[0]
    except BrokenPipeError:
        status = -signal.SIGPIPE
    gc.freeze()  # or Python would search every loaded library for garbage before it ends
    sys.exit(end_like(status))


def _dispatch(arguments: list[str]) -> int:
    options = parser.parse(arguments or ["--help"])
    if options.name is None:
        raise BadInput("no command was given. See `wattsmith --help`.")
    options.destinations = paths.check_outputs(options)
    command = commands.module(options.name)
    if options.name in commands.WRAPPERS:
        return int(command.perform(options))
    if options.name not in commands.WAITING:
        gc.set_threshold(GC_OBJECTS)
    holds_gpus = options.name in commands.HOLDING_GPUS or getattr(options, "action", None) == "collect"
    if holds_gpus:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, _terminate)
    with ExitStack() as stack:
        if options.name not in commands.WAITING:
            stack.enter_context(showing_progress())
        if not holds_gpus:  # those show only the stages that they name, since sudo may be asking for a password
            stack.enter_context(stage("Working"))
        result, lines = command.perform(options)
    try:
        if options.json not in (None, "-"):  # first, because printing fails or blocks if nobody reads it
            paths.write(options, "--json", to_text(result))
    finally:  # nor does a file that cannot be written lose the text
        print(to_text(result) if options.json == "-" else "\n".join([*lines, ""]), end="", flush=True)
    return _status(result)


def _status(result: _StatusKeys) -> int:
    """A command prints what it has, however it ended."""
    if result.get("finished") is False:
        return -signal.SIGINT
    states = result["gpus"] if result["kind"] == "restore" else result.get("checks", [])
    failed = any(one["state"] == "failed" for one in states) or any(
        row.get("failure") for row in result.get("results", [])
    )
    found_nothing = "best" in result and result["best"] is None
    return 1 if failed or found_nothing or result.get("restored") is False else 0
