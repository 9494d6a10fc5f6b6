"""Whether this process is in a container, as the kernel's namespaces tell it."""

import os
from pathlib import Path

HOST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO


def on_host() -> bool:
    """Outside any container, where the ids that NVML gives are the ones in /proc."""
    return os.stat("/proc/self/ns/pid").st_ino == HOST_PID_NAMESPACE


def unmapped_uid() -> int | None:
    """The id under which root appears, with all other users, in a user namespace that does not map it."""
    ranges = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
    if any(outside == "0" for _, outside, _ in ranges):
        return None
    return int(Path("/proc/sys/kernel/overflowuid").read_text())
