"""Read the ring of step events that one process writes."""

import os
from array import array

from wattsmith.core.observation import StepEvent
from wattsmith.job.hook.sitecustomize import SLOTS

MAX_EVENTS = SLOTS // 4  # taken at once; the rest of the ring may be being overwritten


class Ring:
    """The job may have done anything to the file, so it is not mapped, links are refused, and values are checked."""

    def __init__(self, folder: int, name: str, kind: str, pid: int) -> None:
        self.kind, self._pid = kind, pid
        self._file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        self._taken = 0
        self.began_s = self._read(2, 1)[0]
        self.last: StepEvent = (0.0, 0.0)

    def _read(self, start: int, count: int) -> "array[float]":
        try:
            data = os.pread(self._file, 8 * count, 8 * start)
        except OSError:
            data = b""
        return array("d", data.ljust(8 * count, b"\0"))

    def count(self) -> int:
        count = self._read(0, 1)[0]
        return int(count) if 0 <= count < 2**53 else 0

    def take(self, now_s: float) -> list[StepEvent]:
        """The events since the last call."""
        count = self.count()
        if count <= self._taken:
            return []
        first, self._taken = max(self._taken, count - MAX_EVENTS), count
        start = first % SLOTS
        before_wrap = min(count - first, SLOTS - start)
        values = self._read(2 + 2 * start, 2 * before_wrap)
        if before_wrap < count - first:
            values += self._read(2, 2 * (count - first - before_wrap))
        step_events = []
        for time_s, steps in zip(values[::2], values[1::2], strict=True):
            if self.last[0] <= time_s <= now_s + 1 and self.last[1] < steps < 2**53:
                self.last = (time_s, steps)
                step_events.append(self.last)
        return step_events

    @property
    def alive(self) -> bool:
        return os.path.exists(f"/proc/{self._pid}")

    def close(self) -> None:
        os.close(self._file)
