"""The processes of one job that other wrappers on this machine have started. They are no strangers."""

import os
from contextlib import suppress

from wattsmith.job import family
from wattsmith.job.attached import environment
from wattsmith.job.user import User

VARIABLE = "WATTSMITH_JOB"
MAX_PROVEN = 4096


class PeerProcesses:
    def __init__(self, name: str) -> None:
        self.environment = {VARIABLE: name}
        self._uid = User.calling().uid or os.geteuid()
        self._proven: set[tuple[int, int]] = set()  # one that is ending no longer shows its environment

    def has(self, pid: int) -> bool:
        with suppress(OSError):
            process = (pid, family.stat(pid).began)
            if process not in self._proven and os.stat(f"/proc/{pid}").st_uid == self._uid and self._marked(pid):
                self._proven = {process, *(self._proven if len(self._proven) < MAX_PROVEN else ())}
            return process in self._proven
        return False

    def _marked(self, pid: int) -> bool:
        """A process that sets its title overwrites its environment, so its forebears are asked too."""
        while pid > 1 and (name := (environment(pid) or {}).get(VARIABLE)) is None:
            pid = family.stat(pid).parent
        return pid > 1 and name == self.environment[VARIABLE]
