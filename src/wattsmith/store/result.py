"""Result files."""

import os
from pathlib import Path
from typing import Any

from wattsmith.core.errors import BadInput
from wattsmith.core.version import VERSION
from wattsmith.store.files import replace_json, to_text

FORMAT = 1

Result = dict[str, Any]


def new_result(kind: str, **content: Any) -> Result:
    return {"format": FORMAT, "kind": kind, "wattsmith": VERSION, **content}


def _is_stream(path: Path) -> bool:
    """A pipe, a device or an inherited descriptor, which is written to and never replaced."""
    return (
        path.absolute().parts[:2] == ("/", "proc")
        or str(path).startswith(("/dev/fd/", "/dev/std"))
        or (path.exists() and not path.is_file())
    )


def check_destination(path: Path) -> None:
    """Fail now rather than after a week's run."""
    try:
        folder = path.resolve().parent
        if path.is_dir():
            raise BadInput(f"{path} is a folder. Give --json the name of a file.")
        if not _is_stream(path) and not folder.is_dir():
            raise BadInput(f"the folder {folder} does not exist. Make it, or give --json another path.")
        if (path.exists() and not os.access(path, os.W_OK)) or not (_is_stream(path) or os.access(folder, os.W_OK)):
            raise BadInput(f"{path} cannot be written. Give --json another path.")
    except (OSError, RuntimeError) as error:
        raise BadInput(f"{path} cannot be written ({error}). Give --json another path.") from error


def write_result(path: Path, result: Result) -> Path | None:
    """Returns the file that was made, if it is one."""
    try:
        if _is_stream(path):
            with path.open("a", encoding="utf-8") as stream:
                stream.write(to_text(result))
            return None
        replace_json(path.resolve(), result)
    except OSError as error:
        raise BadInput(f"the result could not be written to {path} ({error.strerror}).") from error
    return path.resolve()
