"""Hear the marks that a job's processes leave, and follow one stream of them."""

import os
import re
import shutil
import tempfile
from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from wattsmith.core.observation import Mark
from wattsmith.job.hook import sitecustomize as hook

KINDS = ("regex", "step", "torch")  # what the user asked for outranks what was detected
SCAN_EVERY_S = 3.0
OVERTAKEN = 3  # scans in which another stream moves and the followed one does not
MOST_MARKS = hook.SLOTS // 4  # taken at once; the rest of the ring may be being overwritten
_NAME = re.compile(rf"({'|'.join(KINDS)})-([0-9]{{1,9}})-[0-9a-f]+")


@dataclass
class _Source:
    path: Path
    kind: str
    pid: int
    scanned: int = 0  # its count of marks at the last scan
    ahead: int = 0

    def read(self, start: int, count: int) -> "array[float]":
        """Doubles from the file. The job may have done anything to it, so it is not mapped and links are refused."""
        try:
            file = os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                data = os.pread(file, 8 * count, 8 * start)
            finally:
                os.close(file)
        except OSError:
            data = b""
        return array("d", data.ljust(8 * count, b"\0"))

    def marks(self) -> int:
        count = self.read(0, 1)[0]
        return int(count) if 0 <= count < 2**53 else 0

    @property
    def alive(self) -> bool:
        return Path(f"/proc/{self.pid}").exists()


class Listener:
    def __init__(self) -> None:
        in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        self.folder = Path(tempfile.mkdtemp(prefix="wattsmith-", dir=in_memory))
        self.signal: str | None = None
        self.spans_machines = False
        self._sources: dict[str, _Source] = {}
        self._followed: _Source | None = None
        self._taken = 0
        self._last: Mark = (0.0, 0.0)
        self._earlier_steps = 0.0
        self._scanned_s = 0.0
        try:
            shutil.copyfile(hook.__file__, self.folder / "sitecustomize.py")
        except OSError:
            self.close()
            raise

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        path = os.pathsep.join(filter(None, (str(self.folder), base.get("PYTHONPATH"))))
        return {**base, "PYTHONPATH": path, hook.FOLDER_VARIABLE: str(self.folder)}

    def poll(self, now_s: float, final: bool = False) -> tuple[list[Mark], bool]:
        """The new marks, and whether they come from another stream than before."""
        marks, before = self._take(now_s), self._followed
        if final or before is None or now_s - self._scanned_s >= SCAN_EVERY_S:
            self._scanned_s = now_s
            self._scan()
        if self._followed is before:
            return marks, False
        return self._take(now_s), before is not None

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _take(self, now_s: float) -> list[Mark]:
        source = self._followed
        if source is None or (count := source.marks()) <= self._taken:
            return []
        first, self._taken = max(self._taken, count - MOST_MARKS), count
        start = first % hook.SLOTS
        straight = min(count - first, hook.SLOTS - start)
        values = source.read(2 + 2 * start, 2 * straight)
        if straight < count - first:
            values += source.read(2, 2 * (count - first - straight))
        marks = []
        for time_s, steps in zip(values[::2], values[1::2], strict=True):
            if self._last[0] <= time_s <= now_s + 1 and self._last[1] < steps + self._earlier_steps < 2**53:
                self._last = (time_s, steps + self._earlier_steps)
                marks.append(self._last)
        return marks

    def _scan(self) -> None:
        try:
            names = os.listdir(self.folder)
        except OSError:  # the job, or a cleaner, has removed it
            return
        self.spans_machines |= hook.MANY_MACHINES in names
        for name in names:
            if name not in self._sources and (match := _NAME.fullmatch(name)):
                self._sources[name] = _Source(self.folder / name, match[1], int(match[2]))
        moved = []
        for name, source in list(self._sources.items()):
            count = source.marks()
            if count > source.scanned:
                source.scanned = count
                moved.append(source)
            elif source is not self._followed and not source.alive:
                del self._sources[name]
                source.path.unlink(missing_ok=True)
        still = not any(source is self._followed for source in moved)
        for source in moved:
            source.ahead = source.ahead + 1 if still else 0
        best = min(moved, key=lambda source: (KINDS.index(source.kind), source is not self._followed), default=None)
        if best and best is not self._followed and self._gives_way_to(best):
            self._earlier_steps = self._last[1] if best.kind == self.signal else 0.0
            self._followed, self.signal = best, best.kind
            self._taken, self._last = 0, (0.0, self._earlier_steps)

    def _gives_way_to(self, other: _Source) -> bool:
        followed = self._followed
        if followed is None or KINDS.index(other.kind) < KINDS.index(followed.kind):
            return True
        # Ranks of one job end together, so only a stream that outlasts the followed one by a scan succeeds it.
        successor = not followed.alive and other.ahead > 0
        return successor or (other.kind == followed.kind and other.ahead >= OVERTAKEN)
