"""Who calls the service, as the kernel tells it, and whether a GPU is theirs alone."""

import fcntl
import os
import re
import stat
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from wattsmith.core.errors import Busy, Denied
from wattsmith.devices import sysfs
from wattsmith.devices.access import GpuAccess

MIN_USER_UID = 1000  # lower ids are the system's, such as a login screen's
UNKNOWN_OWNER_GRACE_S = 3.0  # a process that has just ended is listed for a moment, and has no owner


@dataclass(frozen=True)
class Caller:
    pid: int
    uid: int

    def is_administrator(self) -> bool:
        """Root in a job's container has root's id too, but has been given only some of the GPUs."""
        depth, own_depth = (len(_status(pid, b"NSpid")) for pid in (self.pid, os.getpid()))
        return self.uid in (0, os.geteuid()) and _owner(self.pid) is not None and depth == own_depth

    def __str__(self) -> str:
        return f"uid {self.uid} pid {self.pid}"


def _status(pid: int, key: bytes) -> list[bytes]:
    line = re.search(rb"^%s:(.*)" % key, sysfs.content(Path(f"/proc/{pid}/status")), re.MULTILINE)
    return line[1].split() if line else []


def _owner(pid: int) -> int | None:
    uids = _status(pid, b"Uid")
    return int(uids[0]) if uids else None


def opened_device(descriptor: int) -> int | None:
    """The number of the device, if the kernel has let somebody read and write it.

    O_PATH passes neither the file's permissions nor the cgroup, and leaves a descriptor no mode of access.
    """
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_PATH) != os.O_RDWR:
        return None
    found = os.fstat(descriptor)
    return found.st_rdev if stat.S_ISCHR(found.st_mode) else None


def require_opened(gpu: GpuAccess, devices: Collection[int]) -> None:
    """By number, since a container has files of its own for the same devices."""
    files = gpu.files
    if not files or not all(file.is_char_device() for file in files):
        raise Denied("the service finds no device file for the GPU. Tell the administrator.")
    for file in files:
        if file.stat().st_rdev not in devices:
            raise Denied(f"the service steers a GPU only for those who can open {file}. Use one that you were given.")


class OtherUsersCheck:
    """Looks for others on a GPU that a user steers."""

    def __init__(self, gpu: GpuAccess, uid: int) -> None:
        self._gpu, self._uid = gpu, uid
        self._unknown_since_s: dict[int | None, float] = {}  # by process. None stands for the driver's whole list

    def require_alone(self, grace_s: float = UNKNOWN_OWNER_GRACE_S) -> None:
        """A process whose owner is unknown counts as somebody else's, once it has lasted for `grace_s`."""
        unknown: list[int | None] = [None]
        if processes := self._gpu.processes():
            owners = {pid: _owner(pid) for pid in processes.computing | processes.drawing}
            for pid, uid in owners.items():
                if uid is not None and uid != self._uid and (pid in processes.computing or uid >= MIN_USER_UID):
                    raise Busy("another user is using it")
            unknown = [pid for pid, uid in owners.items() if uid is None]
        now_s = monotonic()
        self._unknown_since_s = {pid: self._unknown_since_s.get(pid, now_s) for pid in unknown}
        if any(now_s - since_s >= grace_s for since_s in self._unknown_since_s.values()):
            raise Busy("the service cannot tell who is using it")
