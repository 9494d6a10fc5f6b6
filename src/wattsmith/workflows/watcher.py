"""Tick a session in real time, on a thread of its own, so that nothing here can hold up the job or its signals."""

import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from wattsmith.core.observation import Mark
from wattsmith.job.listener import Listener
from wattsmith.job.ranks import MANY_MACHINES
from wattsmith.workflows.session import Session

LEAST_PAUSE_S = 0.055  # faster polling has been seen to give stray failures, and a new setting needs the time
FIRST_PAUSE_S = 0.1
FINISH_S = 70.0


class Watcher:
    def __init__(
        self, session: Session, listener: Listener | None, prepare: Callable[[], None], on_tick: Callable[[], None]
    ) -> None:
        """`prepare` may be slow, so it has a thread to itself, which first lets the job get started."""
        self._session, self._listener, self._on_tick = session, listener, on_tick
        self._ended = threading.Event()
        self._next_s = 0.0
        self._preparing = threading.Timer(FIRST_PAUSE_S, self._guarded, [prepare])
        self._thread = threading.Thread(target=self._watch, name="wattsmith", daemon=True)
        self._preparing.start()
        self._thread.start()

    def finish(self, drain: Callable[[], None]) -> None:
        """The job has ended: take the last sample, restore the GPUs, and count the last steps."""
        self._ended.set()
        self._preparing.cancel()
        self._thread.join(FINISH_S)
        self._preparing.join()
        drain()
        if self._thread.is_alive():
            self._session.note("The driver does not answer. Once it does, run `sudo wattsmith restore`.")
        else:
            self._guarded(lambda: self._session.count(self._marks(monotonic(), final=True)))

    def _watch(self) -> None:
        pause_s = FIRST_PAUSE_S
        while not self._ended.wait(pause_s):
            self._next_s = monotonic() + 0.5
            self._guarded(self._tick)
            pause_s = max(self._next_s - monotonic(), LEAST_PAUSE_S)
        self._guarded(lambda: self._session.finish(monotonic()))

    def _tick(self) -> None:
        now_s = monotonic()
        self._next_s = now_s + self._session.tick(now_s, self._marks(now_s))
        self._on_tick()

    def _marks(self, now_s: float, final: bool = False) -> list[Mark]:
        if self._listener is None:
            return []
        marks, new_source = self._listener.poll(now_s, final)
        if steering := self._session.steering:
            if self._listener.spans_machines:
                steering.stop(MANY_MACHINES)
            if self._listener.independent:
                steering.governor.shun_telemetry()
            if new_source:
                steering.governor.count_afresh()
        if self._listener.independent:
            self._session.note("The job's processes step at their own speeds: one is counted, and none is steered by.")
            self._session.count(marks)
            return []
        return marks

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:  # a fault of ours must not reach the job, nor leave its GPUs changed
            self._session.note(f"Wattsmith met a fault of its own ({error!r}). The job goes on; please report this.")
            if self._session.steering:
                with suppress(Exception):  # it gives the GPUs back first, and may then meet the same fault
                    self._session.steering.stop()
