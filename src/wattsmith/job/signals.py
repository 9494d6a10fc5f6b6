"""Give the job each signal that is sent to us, exactly once, until it ends."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from wattsmith.job import proc
from wattsmith.job.dispositions import CATCHABLE
from wattsmith.job.inbox import HANDLED, STOPS, Inbox
from wattsmith.job.suspend import stop_like

# Those that can have a handler, and end a process that has none.
ENDING = HANDLED - STOPS - {signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH}
FAN_OUT_S = 0.05  # Slurm and systemd signal a job's processes one by one
WNOTHREAD = 0x20000000  # Linux's __WNOTHREAD: leave other threads' children to them


class _GroupProbe:
    """A process in our group that blocks every signal, so that /proc shows which it was sent.

    A signal does not say whether it was meant for us or for the whole group, job included. A second SIGINT or SIGTERM
    could cut short the checkpoint that the first began.
    """

    def __init__(self, command: Sequence[str]) -> None:
        # It never gets past its first argument. The second is there for `pkill -f train.py`, which also matches us.
        arguments = ["cat", "-", f"/dev/null/{' '.join(command)[:4096]}"]
        source, self._input = os.pipe()
        moves = [(os.POSIX_SPAWN_DUP2, source, 0), (os.POSIX_SPAWN_DUP2, source, 1), (os.POSIX_SPAWN_DUP2, source, 2)]
        self._pid: int | None = None
        with suppress(OSError):
            self._pid = os.posix_spawnp("cat", arguments, os.environ, file_actions=moves, setsigmask=CATCHABLE)
        os.close(source)

    def pending(self) -> set[int]:
        return proc.signals(self._pid, "ShdPnd") if self._pid else set()

    def close(self) -> None:
        os.close(self._input)
        if self._pid:
            with suppress(OSError):
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)


class Forwarder:
    """Make one just after starting the job, with an inbox from before, so that no signal falls in between."""

    def __init__(self, pid: int, command: Sequence[str], inbox: Inbox) -> None:
        self._pid, self._command, self._inbox = pid, command, inbox
        self._probe = _GroupProbe(command)
        self._waiting: list[int] = []
        self._shared: set[int] = set()  # sent to the whole group: the probe has had them, and we have not yet

    def run(self) -> None:
        """Until the job ends. It is not reaped, because its id would then be free for reuse."""
        while True:
            self._waiting += self._inbox.take()
            self._reap_orphans()
            if self._event(os.WEXITED | os.WNOWAIT):
                break
            if self._waiting:
                time.sleep(FAN_OUT_S)
                self._forward()
            elif self._event(os.WSTOPPED | os.WNOWAIT):
                self._stop_too()
            else:
                self._inbox.wait()
        self._probe.close()

    def _event(self, kinds: int) -> os.waitid_result | None:
        try:
            return os.waitid(os.P_PID, self._pid, kinds | os.WNOHANG)
        except ChildProcessError:  # it has just ended, and `kinds` does not ask for that
            if kinds & os.WEXITED:
                raise
            return None

    def _forward(self, settled: frozenset[int] = frozenset()) -> None:
        shared = self._shared | self._sent_to_group()
        due, late = self._waiting, self._inbox.take()
        self._shared = shared - {*due, *late} - STOPS - {signal.SIGCONT}
        with suppress(OSError):
            if os.getpgid(self._pid) != os.getpgrp():
                shared = set()
        self._waiting = [number for number in late if number not in shared | settled]
        for index, number in enumerate(due):
            if number not in shared | settled and not _cancelled(number, [*due[index + 1 :], *late]):
                with suppress(OSError):
                    os.kill(self._pid, number)

    def _sent_to_group(self) -> set[int]:
        if not self._probe.pending():
            return set()
        old, self._probe = self._probe, _GroupProbe(self._command)  # a signal stays pending for good
        pending = old.pending()
        old.close()
        return pending

    def _stop_too(self) -> None:
        time.sleep(FAN_OUT_S)  # we may just have been stopped and continued ourselves
        self._waiting += self._inbox.take()
        if self._waiting or not (stop := self._event(os.WSTOPPED)) or os.getpid() == 1:
            return
        stop_like(self._pid, stop.si_status)
        time.sleep(FAN_OUT_S)
        if self._event(os.WCONTINUED | os.WSTOPPED | os.WNOWAIT):  # it has had its SIGCONT
            self._forward(settled=frozenset({signal.SIGCONT}))

    def _reap_orphans(self) -> None:
        """As a container's first process, we become the parent of every orphan in it."""
        if os.getpid() != 1:
            return
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT | WNOTHREAD):
            if ended.si_pid == self._pid:
                return
            with suppress(ChildProcessError):
                os.waitpid(ended.si_pid, 0)


def _cancelled(number: int, later: Sequence[int]) -> bool:
    """The kernel drops a pending stop when SIGCONT comes, and the reverse, so the probe shows only the last."""
    if number in STOPS:
        return signal.SIGCONT in later
    return number == signal.SIGCONT and not STOPS.isdisjoint(later)
