"""Tick a session in real time, on a thread of its own, so that nothing here can hold up the job or its signals."""

import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from wattsmith.control.monitor import Session
from wattsmith.core.observation import Mark
from wattsmith.job.listener import Listener
from wattsmith.job.ranks import MANY_MACHINES, REMEDY

if TYPE_CHECKING:  # a job on one machine never loads them
    from wattsmith.nodes.messages import Progress
    from wattsmith.nodes.node import Heard, Node

LEAST_PAUSE_S = 0.055  # faster polling has been seen to give stray failures, and a new setting needs the time
MAIL_PAUSE_S = 0.002  # the nodes' reports come in a burst
FIRST_PAUSE_S = 0.1
STOPPED_S = 3.0  # a tick that is this late shows that we were stopped
FINISH_S = 70.0


class Watcher:
    def __init__(
        self,
        session: Session,
        listener: Listener | None,
        prepare: Callable[["Watcher"], None],
        on_tick: Callable[[], None],
        alone: bool = True,
    ) -> None:
        """`prepare` may be slow, so it has a thread to itself, which first lets the job get started."""
        self.node: Node | None = None  # once it is set, it says when to tick
        self._session, self._listener, self._on_tick, self._alone = session, listener, on_tick, alone
        self._ended = False
        self._woken = threading.Event()
        self._next_s = monotonic()
        self._sources = 0
        self._preparing = threading.Timer(FIRST_PAUSE_S, self._guarded, [lambda: prepare(self)])
        self._thread = threading.Thread(target=self._watch, name="wattsmith", daemon=True)
        self._preparing.start()
        self._thread.start()

    def on_mail(self) -> None:
        if self.node:
            self._woken.set()

    def finish(self, drain: Callable[[], None]) -> None:
        """The job has ended: take the last sample, restore the GPUs, and count the last steps."""
        self._ended = True
        if self._session.steering:
            self._session.steering.job_ended_s = monotonic()
        self._woken.set()
        self._preparing.cancel()
        self._thread.join(FINISH_S)
        self._preparing.join()
        drain()
        if self._thread.is_alive():
            self._session.note("The driver does not answer. Once it does, run `sudo wattsmith restore`.")
        else:
            self._guarded(lambda: self._session.count(self._marks(monotonic(), final=True)))

    def progress(self) -> "Progress":
        from wattsmith.nodes.messages import Progress

        listener = self._listener
        heard = (listener.signal, self._sources, listener.independent) if listener else (None, 0, False)
        return Progress(*heard, self._session.steps)

    def _watch(self) -> None:
        pause_s = FIRST_PAUSE_S
        while self._rest(pause_s):
            self._next_s = monotonic() + 0.5
            self._guarded(self._tick)
            pause_s = max(self._next_s - monotonic(), MAIL_PAUSE_S if self.node else LEAST_PAUSE_S)
        if monotonic() - self._next_s > STOPPED_S:  # what the job did meanwhile must be in the account
            self._guarded(self._tick)
        if node := self.node:
            self._guarded(lambda: node.end(monotonic()))
        self._guarded(lambda: self._session.finish(monotonic()))

    def _rest(self, pause_s: float) -> bool:
        if not self._ended and self._woken.wait(pause_s):
            self._woken.clear()
        return not self._ended

    def _tick(self) -> None:
        now_s = monotonic()
        if self.node:
            self._next_s = now_s + self.node.attend(now_s, self._hear)
        else:
            self._next_s = now_s + self._session.tick(now_s, self._marks(now_s))
        self._on_tick()

    def _hear(self, now_s: float) -> "Heard":
        from wattsmith.nodes.node import Heard

        self._session.count(marks := self._marks(now_s))
        return Heard(marks, self.progress(), self._listener.job_nodes if self._listener else None)

    def _marks(self, now_s: float, final: bool = False) -> list[Mark]:
        if self._listener is None:
            return []
        marks, new_source = self._listener.poll(now_s, final)
        self._sources += new_source
        if self._alone and (steering := self._session.steering):
            if self._listener.spans_machines:
                steering.stop(f"{MANY_MACHINES} {REMEDY}")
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
