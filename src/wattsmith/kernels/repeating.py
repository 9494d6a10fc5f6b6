"""Launch a variant again and again until its time settles, with each launch on the inputs that were given."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from time import monotonic

from wattsmith.kernels.buffers import Inputs

SAMPLES, MIN_SAMPLES = 8, 3
MAX_BATCH_LAUNCHES = 2000
MAX_STANDARD_ERROR = 0.01  # of the mean time, as a share of it
PROBE_S, MAX_PROBE_LAUNCHES = 0.01, 100
SAME_TIME = 0.05  # how far apart two times may be, as a share

RepeatsFields = tuple[float, float, list[float], float]
"""The start and the end of the window, and then the other fields of `Repeats`."""


class Repeater(ABC):
    _buffers: Inputs
    _restores = False  # whether the arguments are put back before each launch

    @abstractmethod
    def _launch_all(self, count: int) -> float:
        """Back to back. Returns the seconds that they took."""

    @abstractmethod
    def _launch_each(self, count: int, before: Callable[[], object]) -> float:
        """Likewise, but call `before` ahead of each launch, and leave its time out."""

    @abstractmethod
    def _finish(self) -> None:
        """Wait for what is queued."""

    def _launch_once(self) -> None:
        self._restores = False
        self._launch(1)

    def _restore_what_changed(self, known: Sequence[str] | None = None) -> None:
        self._buffers.keep_originals(self._buffers.find_changed() if known is None else known)
        self._restores = bool(self._buffers.changed)

    def drop_needless_restoring(self) -> bool:
        """Returns whether the variant needs it. Restoring costs energy, which must be measured apart."""
        self._restores = self._restores and self._depends_on_its_output()
        return self._restores

    def _depends_on_its_output(self) -> bool:
        """A second sort leaves the same output, so neither that nor any one sign is enough."""
        buffers = self._buffers
        if not all(map(buffers.was_blank, buffers.changed)):
            return True
        outputs = {name: buffers.read(name) for name in buffers.changed}
        self._launch_each(1, lambda: None)
        if not all(buffers.holds(name, output) for name, output in outputs.items()):
            return True
        count = min(math.ceil(PROBE_S / self._each_s), MAX_PROBE_LAUNCHES)
        pairs = [[self._launch_each(count, one) for one in (buffers.restore, lambda: None)] for _ in range(MIN_SAMPLES)]
        restored_s, unrestored_s = map(min, zip(*pairs, strict=True))
        return not math.isclose(restored_s, unrestored_s, rel_tol=SAME_TIME)

    def repeat(self, lead_s: float, min_s: float, max_s: float, count: int | None = None) -> RepeatsFields:
        """`count` is the fewest batches. With no seconds asked for, a batch is one launch."""
        batch_s, began_s = min_s / SAMPLES, monotonic()
        while monotonic() - began_s < lead_s:
            self._batch(min(batch_s, lead_s) or lead_s / SAMPLES)
        times_s: list[float] = []
        began_s, launched_s = monotonic(), 0.0
        while True:
            launched_s += self._batch(batch_s)
            times_s.append(self._each_s)
            spent_s = monotonic() - began_s
            if len(times_s) >= (count or MIN_SAMPLES) and spent_s >= min_s and (spent_s >= max_s or _settled(times_s)):
                return began_s, began_s + spent_s, times_s, min(launched_s / spent_s, 1) if self._restores else 1

    def repeat_restoring(self, seconds: float) -> float:
        """Only restore, again and again. Returns when that ended."""
        until_s = monotonic() + seconds
        while monotonic() < until_s:
            for _ in range(math.ceil(PROBE_S / (self._each_s + self._restoring_s))):
                self._buffers.restore()
            self._finish()
        return monotonic()

    def _batch(self, seconds: float) -> float:
        """Returns the seconds that its launches took. Until restoring has been timed, it is one launch."""
        cycle_s = self._each_s + self._restoring_s if self._restores else self._each_s
        count = min(max(math.ceil(seconds / cycle_s), 1), MAX_BATCH_LAUNCHES)
        self._launch(count)
        return count * self._each_s

    def _launch(self, count: int) -> None:
        began_s = monotonic()
        seconds = self._launch_each(count, self._buffers.restore) if self._restores else self._launch_all(count)
        self._each_s = max(seconds / count, 1e-9)
        self._restoring_s = max(monotonic() - began_s - seconds, 0) / count if self._restores else math.inf


def _settled(times_s: Sequence[float]) -> bool:
    return stdev(times_s) <= MAX_STANDARD_ERROR * fmean(times_s) * math.sqrt(len(times_s))
