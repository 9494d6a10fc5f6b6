"""The --json path, which all of a job's nodes may have been given on a file system that they share."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wattsmith.store.result import Result, _is_stream, write_result

LOCK_TRIES, LOCK_PAUSE_S = 40, 0.05


class Output:
    """Make one before the job starts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_the_leaders = False  # it writes the job's result there, with this node's part in it
        self._file = None if _is_stream(path) else path.resolve()
        self._found = self._stamp()

    @property
    def digest(self) -> str | None:
        import hashlib  # the job would wait while it loads

        return hashlib.sha256(os.fsencode(self._file)).hexdigest() if self._file else None

    def save(self, result: Result) -> Path | None:
        """Returns the file that was made. The job's result takes the path, and no node's result is ever replaced."""
        if self.is_the_leaders:
            return None
        if self._file is None or not (result["nodes"] or result["partial"]):
            return write_result(self.path, result)
        aside = self._file.with_name(f"{self._file.stem[:200]}.part-{os.urandom(4).hex()}{self._file.suffix}")
        with _locked(self._file.with_name(f".wattsmith-{self.digest}"[:32])) as alone:
            taken = self._stamp() not in (None, self._found)
            if result["scope"] == "node":
                return write_result(aside if taken or not alone else self._file, result)
            if taken:
                with suppress(OSError):
                    self._file.rename(aside)
            return write_result(self._file, result)

    def _stamp(self) -> tuple[int, int] | None:
        if self._file:
            with suppress(OSError), self._file.open("rb") as file:  # NFS looks afresh only at a file that is opened
                status = os.fstat(file.fileno())
                return status.st_ino, status.st_mtime_ns
        return None


@contextmanager
def _locked(lock: Path) -> Iterator[bool]:
    """By a file, since cluster file systems are often mounted without flock. One that stays was left by a crash."""
    alone = False
    for _ in range(LOCK_TRIES):
        with suppress(OSError):
            lock.touch(exist_ok=False)
            alone = True
            break
        time.sleep(LOCK_PAUSE_S)
    try:
        yield alone
    finally:
        if alone:
            with suppress(OSError):
                lock.unlink()
