"""A job that somebody else started. It is only watched, and never signalled."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from wattsmith.core.errors import BadInput
from wattsmith.core.namespaces import on_host
from wattsmith.job import family
from wattsmith.job.hook.sitecustomize import spans_machines

DETACHING = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
POLL_S = 0.1


class Attached:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        try:
            self._stat, self.uid = family.stat(pid), os.stat(f"/proc/{pid}").st_uid
            self.command = _strings(pid, "cmdline")
        except OSError as error:
            raise BadInput(f"there is no process {pid}. `nvidia-smi` lists those that use a GPU.") from error
        if not self._stat.alive:
            raise BadInput(f"process {pid} has ended. `nvidia-smi` lists those that use a GPU.")
        if pid == 1 and on_host():
            raise BadInput("process 1 is the whole machine. Give --pid the job's own process, or its launcher.")
        self.spans_machines = False  # by the environment of a process that was asked about
        self._proven: dict[int, int] = {}  # when each began
        self._detached = False
        for number in DETACHING:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._detach)

    def owns(self, pid: int) -> bool:
        """Only on proof. One that has been proven may be ending just now, and still counts."""
        with suppress(OSError):
            began = family.stat(pid).began
            if self._proven.get(pid) != began:
                self._proven.pop(pid, None)  # its id has passed to another process
                if family.descends(pid, self.pid) and os.stat(f"/proc/{pid}").st_uid == self.uid:
                    self._proven[pid] = began
                    self.spans_machines |= spans_machines(environment(pid) or {})
        return pid in self._proven and not self.spans_machines

    def _detach(self, *_: object) -> None:
        self._detached = True

    def wait(self) -> None:
        """Until it ends, or we are told to."""
        with suppress(OSError):
            while not self._detached and (now := family.stat(self.pid)).alive and now.began == self._stat.began:
                time.sleep(POLL_S)


def environment(pid: int) -> dict[str, str] | None:
    """None for another user's process."""
    with suppress(OSError):
        return dict(entry.partition("=")[::2] for entry in _strings(pid, "environ"))
    return None


def _strings(pid: int, name: str) -> list[str]:
    return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes()).split("\0")[:-1]
