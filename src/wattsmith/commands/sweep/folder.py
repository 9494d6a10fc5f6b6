"""The folder in which a cluster's workers run a sweep's command."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wattsmith.commands.sweep.runs import SCRIPTS
from wattsmith.core.errors import BadInput
from wattsmith.core.text import shown

SHARE_IT = "A sweep's command runs in the same folder on every worker. Start it from one that they share."


@dataclass(frozen=True)
class WorkingFolder:
    """Where a command was given, for a machine that may have other files."""

    folder: str
    scripts: Mapping[str, str | None]  # those that the command names, with their digests

    @classmethod
    def of(cls, commands: Sequence[Sequence[str]]) -> "WorkingFolder":
        every = {word for command in commands for word in command}
        return cls(os.getcwd(), {word: _digest(word) for word in every if word.endswith(SCRIPTS) and _digest(word)})

    def enter(self) -> None:
        try:
            os.chdir(self.folder)
        except OSError as error:
            raise BadInput(
                f"{shown(self.folder, 4096)} cannot be entered there ({error.strerror}). {SHARE_IT}"
            ) from None
        os.environ["PWD"] = self.folder
        for name, ours in self.scripts.items():
            if _digest(name) != ours:
                raise BadInput(f"{shown(name)} is missing there, or is not the same. {SHARE_IT}")


def _digest(name: str) -> str | None:
    with suppress(OSError):
        if Path(name).is_file():
            with open(name, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None
