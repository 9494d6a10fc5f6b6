"""Tick in real time, on a thread of its own, so that nothing here can hold up the job or its signals."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Self

from wattsmith.meter.thread import NO_ANSWER, SamplingThread

FIRST_PAUSE_S = 0.1
PAUSE_AFTER_FAULT_S = 0.5
STOPPED_S = 3.0  # a tick that is this late shows that we were stopped


class Ticker(ABC):
    """What a loop drives. The caller gives the time, so the same code runs in virtual time too."""

    min_pause_s: float = 0.055  # faster polling has been seen to give stray failures

    @abstractmethod
    def tick(self, now_s: float) -> float:
        """Sample, and steer if it steers. Returns the seconds until the next tick."""

    @abstractmethod
    def finish(self, now_s: float) -> None:
        """Take the last sample, and restore the GPUs."""

    def stop(self, reason: str | None = None) -> None:
        """Restore the GPUs, and only measure from now on."""

    def job_ended(self, now_s: float) -> None:
        """Called from another thread, since a tick may be waiting for a keeper that has gone."""


class ControlLoop:
    """A context manager, to be left when the job has ended.

    It ticks `first` at once, and then what `build` returns. That may take seconds of imports, so it has its own thread.
    `build` is given a function that brings the next tick forward.
    """

    def __init__(
        self,
        first: Ticker,
        build: Callable[[Callable[[], None]], Ticker],
        note: Callable[[str], None],
        after_tick: Callable[[], None] = lambda: None,
    ) -> None:
        self.finished = False  # it stays False if the driver hangs
        self._ticker, self._build, self._note, self._after_tick = first, build, note, after_tick
        self._next_s = monotonic()
        self._builder = threading.Timer(FIRST_PAUSE_S, self._hand_over)
        self._thread = SamplingThread(self._tick, FIRST_PAUSE_S, self._finish)

    def __enter__(self) -> Self:
        self._builder.start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ticker.job_ended(monotonic())
        self._thread.stop()
        self._builder.cancel()
        self.finished = self._thread.join()
        self._builder.join()
        if not self.finished:
            self._note(f"The driver {NO_ANSWER}")

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A fault of ours must not reach the job, nor leave its GPUs changed."""
        try:
            yield
        except Exception as error:
            self._note(fault_note(error))
            with suppress(Exception):  # it restores the GPUs first, and may then meet the same fault
                self._ticker.stop()

    def _hand_over(self) -> None:
        with self.guarded():
            self._ticker = self._build(self._thread.wake)

    def _tick(self) -> float:
        now_s = monotonic()
        self._next_s = now_s + PAUSE_AFTER_FAULT_S
        with self.guarded():
            self._next_s = now_s + self._ticker.tick(now_s)
            self._after_tick()
        return max(self._next_s - monotonic(), self._ticker.min_pause_s)

    def _finish(self) -> None:
        if monotonic() - self._next_s > STOPPED_S:  # what the job did meanwhile must be in the account
            self._tick()
        with self.guarded():
            self._ticker.finish(monotonic())


def fault_note(error: Exception) -> str:
    return f"Wattsmith met a fault of its own ({error!r}). The job goes on; please report this."
