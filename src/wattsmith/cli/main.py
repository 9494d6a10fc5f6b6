"""The `wattsmith` command: how it ends, and where its result goes."""

import signal
import sys
from io import TextIOWrapper
from typing import NoReturn

from wattsmith.cli import commands, parser, paths
from wattsmith.cli.messages import say
from wattsmith.core.errors import BadInput, CannotStart, Terminated, WattsmithError
from wattsmith.job.process import end_like
from wattsmith.store.files import to_text
from wattsmith.store.result import Result


def _terminate(number: int, _: object) -> NoReturn:
    raise Terminated(number)


def main() -> NoReturn:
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
    sys.exit(end_like(status))


def _dispatch(arguments: list[str]) -> int:
    options = parser.parse(arguments or ["--help"])
    if options.name is None:
        raise BadInput("no command was given. See `wattsmith --help`.")
    options.destinations = paths.check_outputs(options)
    command = commands.module(options.name)
    if options.name in commands.WRAPPERS:
        return int(command.perform(options))
    if options.name in commands.HOLDING_GPUS or getattr(options, "action", None) == "collect":
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, _terminate)
    result, lines = command.perform(options)
    print(to_text(result) if options.json == "-" else "\n".join([*lines, ""]), end="", flush=True)
    if options.json not in (None, "-"):
        paths.write(options, "--json", to_text(result))
    return _status(result)


def _status(result: Result) -> int:
    """A command prints what it has, however it ended. These keys mean the same in every result."""
    if result.get("finished") is False:
        return -signal.SIGINT
    failed = any(row.get("failure") for row in result.get("results", ())) or result.get("best", True) is None
    failed = failed or any(check["state"] == "failed" for check in result.get("checks", ()))
    left_changed = result.get("restored") is False or (
        result["kind"] == "restore" and any(gpu["state"] == "failed" for gpu in result["gpus"])
    )
    return int(failed or left_changed)
