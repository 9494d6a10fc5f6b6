"""No output may take the place of an input, or of another output."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from wattsmith.core.errors import BadInput
from wattsmith.job.user import User
from wattsmith.store.result import STANDARD_INPUT, Result, check_destination, source_name, write_result


def keep_apart(inputs: Sequence[str], what: str, outputs: Mapping[str, str | None]) -> None:
    """`outputs` is by option, and `what` says in words what an input is."""
    files = {option: path for option, path in outputs.items() if path is not None and path != "-"}
    for option, path in files.items():
        if any(_is_same(source, path) for source in inputs):
            raise BadInput(f"{option} names {what}, {source_name(path)}, which would be lost. Give it another file.")
    if len(set(map(os.path.realpath, files.values()))) < len(files):
        raise BadInput(f"{' and '.join(files)} both name {source_name(min(files.values()))}. Give each its own file.")


def sweep_output(name: str, json: str | None) -> Path:
    output = Path(name)
    check_destination(output, "-o")
    if name == "-" or name.startswith(("/dev/fd/", "/dev/std")) or (output.exists() and not output.is_file()):
        raise BadInput("a sweep reads its file back in order to resume, so -o must name an ordinary file.")
    if json and Path(json).resolve() == output.resolve():
        raise BadInput("--json would overwrite the sweep file. Give the two different names.")
    return output


def save(destination: str, result: Result) -> None:
    if path := write_result(Path(destination), result):
        User.calling().give(path)


def _is_same(source: str, output: str) -> bool:
    with suppress(OSError):  # a missing output is new, and a missing source gets its own error
        found = os.stat(0 if source == STANDARD_INPUT else source)
        return os.path.isfile(output) and os.path.samestat(found, os.stat(output))
    return False
