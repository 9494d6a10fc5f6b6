"""Whether a folder outlives this process. A container's own files go when it is killed."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wattsmith.core.namespaces import on_host

_IN_MEMORY = ("tmpfs", "ramfs")
_REMOVED_WITH_IT = re.compile(r"kubernetes\.io~empty-dir|/volumes/[0-9a-f]{64}/_data")  # and Docker's unnamed volumes


class Mount(NamedTuple):
    device: str
    root: str  # the part of the file system that is mounted
    point: str
    kind: str
    source: str


def parse(mountinfo: str) -> list[Mount]:
    """See proc_pid_mountinfo(5)."""
    mounts = []
    for line in mountinfo.split("\n")[:-1]:
        place, _, system = line.partition(" - ")
        device, root, point = place.split(" ")[2:5]
        kind, source = system.split(" ")[:2]
        mounts.append(Mount(device, root, re.sub(r"\\([0-7]{3})", _unescaped, point), kind, source))
    return mounts


def _unescaped(octal: re.Match[str]) -> str:
    return chr(int(octal[1], 8))


def outlives_us(folder: Path, chosen: bool) -> bool:
    """`chosen`: the user named the folder, which is then trusted unless it surely goes with the container."""
    host_mounts = None
    if on_host():
        try:
            host_mounts = _mounts_of("1")
        except OSError:  # /proc hides other users' processes
            return True
    with suppress(OSError):
        return is_lasting(folder.resolve(), _mounts_of("self"), host_mounts, chosen)
    return False


def _mounts_of(process: str) -> list[Mount]:
    return parse(os.fsdecode(Path(f"/proc/{process}/mountinfo").read_bytes()))


def is_lasting(folder: Path, mounts: Sequence[Mount], host_mounts: Sequence[Mount] | None, chosen: bool) -> bool:
    """`host_mounts` is None where the host's processes cannot be seen."""
    above = [mount for mount in mounts if folder.is_relative_to(mount.point)]
    if not above:  # a chroot, whose own mount is not listed
        return chosen or host_mounts is not None
    mount = max(reversed(above), key=lambda mount: len(mount.point))  # a later mount covers an earlier one
    if host_mounts and mount in host_mounts:
        return True
    if _REMOVED_WITH_IT.search(mount.root) or (mount.kind in _IN_MEMORY and mount.root == "/"):
        return False
    if mount.point != "/":
        return True
    return chosen or (mount.root == "/" and mount.source.startswith("/dev/"))
