"""The private folder that receives a job's steps. It holds only data, and is never on the job's path."""

import errno
import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from wattsmith.job.hook.sitecustomize import PLACES
from wattsmith.job.user import User

PREFIX = "wattsmith-steps-"
ATTEMPTS = 5


class StepFolder:
    """Use it only through `descriptor`: if a cleaner removes the folder, anybody can make another of its name.

    It is locked for as long as this process lives. Unlike a process id, a lock means the same in every PID namespace,
    and systemd-tmpfiles leaves a locked folder alone.
    """

    def __init__(self, user: User) -> None:
        place = next((place for place in PLACES if os.access(place, os.W_OK)), PLACES[0])
        _remove_abandoned(place, {os.geteuid(), user.uid})
        self.path, self.descriptor = _create(place)
        user.give(self.descriptor)

    def remove(self) -> None:
        _remove(self.path, self.descriptor)
        os.close(self.descriptor)


def _create(place: str) -> tuple[Path, int]:
    for _ in range(ATTEMPTS):
        path = Path(tempfile.mkdtemp(prefix=PREFIX, dir=place))
        # Until it is locked, another wrapper may take it for abandoned.
        with suppress(BlockingIOError, FileNotFoundError):
            return path, _lock(path, {os.geteuid()})
    raise OSError(errno.EBUSY, f"folders in {place} are removed as soon as they are made")


def _remove_abandoned(place: str, owners: set[int | None]) -> None:
    for path in Path(place).glob(f"{PREFIX}*"):
        with suppress(OSError):
            descriptor = _lock(path, owners)
            _remove(path, descriptor)
            os.close(descriptor)


def _lock(path: Path, owners: set[int | None]) -> int:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid not in owners:
            raise PermissionError(errno.EPERM, "It is another user's", str(path))
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.lstat()  # whoever held the lock may have removed it
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove(path: Path, descriptor: int) -> None:
    with suppress(OSError):
        if os.path.samestat(path.lstat(), os.fstat(descriptor)):
            shutil.rmtree(path, ignore_errors=True)  # which follows no links
