"""Processes, as /proc shows them."""

import os
from pathlib import Path
from typing import NamedTuple

HOST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO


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


def on_host() -> bool:
    """Outside any container, where the ids that NVML gives are the ones in /proc."""
    return os.stat("/proc/self/ns/pid").st_ino == HOST_PID_NAMESPACE
