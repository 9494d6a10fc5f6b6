"""Processes, as /proc shows them."""

import os
import pwd
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Stat(NamedTuple):
    alive: bool
    parent: int
    began: int  # in clock ticks since boot, which tells a process from a later one with its id


def stat(pid: int) -> Stat:
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return Stat(fields[0] not in (b"Z", b"X"), int(fields[1]), int(fields[19]))


def descends(pid: int, ancestor: int) -> bool:
    """A process counts as its own descendant. Raises OSError if one is not there."""
    while pid > 1 and pid != ancestor:
        pid = stat(pid).parent
    return pid == ancestor


def describe(pid: int) -> str | None:
    """Its program and its user, for a message."""
    with suppress(OSError):
        name = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
        user = str(uid := os.stat(f"/proc/{pid}").st_uid)
        with suppress(KeyError):
            user = pwd.getpwuid(uid).pw_name
        return f"{name if name.isprintable() else ascii(name)}, of {user}"  # anybody may name a process as they like
    return None
