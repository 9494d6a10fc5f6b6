"""Give the job each signal that is sent to us, exactly once."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType

FORWARDED = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGXCPU,
)
FAN_OUT_S = 0.05  # Slurm and systemd signal a job's processes one by one


class _Witness:
    """A process in our group that blocks every signal, so that /proc shows which it was sent.

    A signal does not say whether it was meant for us or for the whole group, job included. A second SIGINT or SIGTERM
    could cut short the checkpoint that the first began.
    """

    def __init__(self, command: Sequence[str]) -> None:
        # It never gets past its first argument. The second is there for `pkill -f train.py`, which also matches us.
        arguments = ["cat", "-", f"/dev/null/{' '.join(command)[:4096]}"]
        source, self._lifeline = os.pipe()
        moves = [(os.POSIX_SPAWN_DUP2, source, 0), (os.POSIX_SPAWN_DUP2, source, 1), (os.POSIX_SPAWN_DUP2, source, 2)]
        self._pid: int | None = None
        with suppress(OSError):
            self._pid = os.posix_spawnp("cat", arguments, os.environ, file_actions=moves, setsigmask=FORWARDED)
        os.close(source)

    def pending(self) -> set[int]:
        with suppress(OSError, IndexError):
            mask = int(Path(f"/proc/{self._pid}/status").read_text().partition("ShdPnd:")[2].split()[0], 16)
            return {number for number in FORWARDED if mask >> (number - 1) & 1}
        return set()

    def dismiss(self) -> None:
        os.close(self._lifeline)
        if self._pid:
            with suppress(OSError):
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)


class Forwarder:
    """Make one just before starting the job, so that no signal falls in between."""

    def __init__(self, command: Sequence[str]) -> None:
        self.told_to_end = False
        self._command = command
        self._pid: int | None = None
        self._early: list[int] = []
        self._shared: set[int] = set()
        self._witness: _Witness | None = None
        for number in FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which the job must inherit
                signal.signal(number, self._handle)

    def aim(self, pid: int) -> None:
        self._witness = _Witness(self._command)
        self._pid = pid
        for number in self._early:
            os.kill(pid, number)

    def stop(self) -> None:
        """The job has ended. Signals are swallowed from now on, so that the GPU is restored and the result written."""
        self._pid = None
        witness, self._witness = self._witness, None
        if witness:
            witness.dismiss()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.told_to_end |= number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
        pid = self._pid
        if pid is None:
            self._early.append(number)
            return
        time.sleep(FAN_OUT_S)
        witness = self._witness
        if witness and (pending := witness.pending()):
            self._shared |= pending
            self._witness = _Witness(self._command)  # a signal stays pending for good
            witness.dismiss()
        with suppress(OSError):
            if number not in self._shared or os.getpgid(pid) != os.getpgrp():
                os.kill(pid, number)
        self._shared.discard(number)
