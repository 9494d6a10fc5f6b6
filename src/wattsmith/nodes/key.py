"""The secret that a user's nodes share. Whoever has it can steer that user's jobs."""

import os
import re
import stat
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from wattsmith.core.errors import BadInput
from wattsmith.store.state import state_folder

VARIABLE, FILE_VARIABLE = "WATTSMITH_NODES_KEY", "WATTSMITH_NODES_KEY_FILE"
GIVE_ONE = f"set {VARIABLE} on every node to one output of `openssl rand -hex 32`"
MAX_BYTES = 1024
MIN_DIFFERENT_DIGITS = 8  # 32 random digits have fewer once in 25 million times


@dataclass(frozen=True)
class SharedKey:
    secret: bytes = field(repr=False)
    source: str  # the variable or file that it came from


def load() -> SharedKey:
    """The key that was given, or else the user's own, which is made on first use. Raises BadInput."""
    if VARIABLE in os.environ:
        return _parse(os.environ[VARIABLE], VARIABLE)
    given = FILE_VARIABLE in os.environ
    path = Path(os.environ[FILE_VARIABLE]) if given else state_folder("nodes.key")
    try:
        if not (given or os.path.lexists(path)):
            _create(path)
        return _parse(_read(path, given), str(path))
    except OSError as error:
        remedy = f"Correct {FILE_VARIABLE}" if given else "Check that folder's owner and mode"
        raise BadInput(f"the nodes' key {path} cannot be used ({error.strerror}). {remedy}, or {GIVE_ONE}.") from error


def _create(path: Path) -> None:
    """Many ranks do this at once. A link is atomic on NFS too, so the first key stands and is never seen in part."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".key-") as file:  # of mode 0600
        file.write(os.urandom(32).hex() + "\n")
        file.flush()
        os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(file.name, path)


def _read(path: Path, given: bool) -> str:
    # A pipe must not hang the open. The status is the open file's, so that the file cannot be swapped meanwhile.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        status = os.fstat(file.fileno())
        # Kubernetes mounts a secret as root's, and lets a pod's user read it through a group.
        mounted = given and status.st_uid == 0 != os.geteuid()
        if not stat.S_ISREG(status.st_mode):
            fault = "is not a file"
        elif status.st_uid != os.geteuid() and not mounted:
            fault = "is another user's"
        elif status.st_mode & (0o027 if mounted else 0o077):
            fault = "is open to other users"
        else:
            return file.read(MAX_BYTES).decode(errors="replace")
    remedy = "Give a new key in a file of your own, of mode 0600" if given else "Delete it to have a new one made"
    raise BadInput(f"the nodes' key {path} {fault}. {remedy}, or {GIVE_ONE}.")


def _parse(text: str, source: str) -> SharedKey:
    """Whoever takes the leader's port can test guesses offline, so a password or a placeholder will not do."""
    digits = text.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{32,}", digits) or len(set(digits)) < MIN_DIFFERENT_DIGITS:
        raise BadInput(
            f"the nodes' key in {source} is not 32 or more random hex digits. Make one with `openssl rand -hex 32`."
        )
    return SharedKey(digits.encode(), source)
