"""Whether another user could put code of their own at a path. Paths must be resolved first."""

import grp
import os
import pwd
import stat
from contextlib import suppress
from pathlib import Path

# Slurm can give a job private ones, but on the next machine they are everybody's.
TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")


def in_shared_folder(path: Path) -> bool:
    """Whether it lies below a folder such as /tmp, where somebody else can make it again once it has been removed."""
    if any(path.is_relative_to(folder) for folder in TEMPORARY):
        return True
    modes = (status.st_mode for status in _statuses(path))
    return any(mode & stat.S_IWOTH or (mode & stat.S_IWGRP and mode & stat.S_ISVTX) for mode in modes)


def others_can_change(path: Path) -> bool:
    """Whether somebody other than root and us can write to it now, or replace it or a folder above it."""
    for index, status in enumerate(_statuses(path)):
        if status.st_uid not in (0, os.geteuid()):
            return True
        protects_entry = index > 0 and status.st_mode & stat.S_ISVTX
        if _others_can_write(status) and not protects_entry:
            return True
    return False


def _statuses(path: Path) -> list[os.stat_result]:
    """Of the parts that exist, innermost first."""
    return [part.lstat() for part in (path, *path.parents) if os.path.lexists(part)]


def _others_can_write(status: os.stat_result) -> bool:
    if status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not _is_private_group(status.st_gid)


def _is_private_group(gid: int) -> bool:
    """Many systems give each user a group of the same name, and a umask of 002."""
    with suppress(KeyError):
        group, name = grp.getgrgid(gid), pwd.getpwuid(os.geteuid()).pw_name
        return group.gr_name == name and set(group.gr_mem) <= {name}
    return False
