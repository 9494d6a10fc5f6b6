"""The processes of one job that other wrappers on this machine have started. They count as the job's."""

import os
from contextlib import suppress

from wattsmith.job import proc
from wattsmith.job.user import User

VARIABLE = "WATTSMITH_JOB"


class PeerProcesses(proc.ProcessSet):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.environment = {VARIABLE: name}
        self._uid = User.calling().uid or os.geteuid()

    def _belongs(self, pid: int) -> bool:
        """A process that sets its title overwrites its environment, so its ancestors are checked too."""
        with suppress(OSError):
            if proc.owner(pid) == self._uid:
                for process in proc.with_ancestors(pid):
                    if (name := (proc.environment(process) or {}).get(VARIABLE)) is not None:
                        return name == self.environment[VARIABLE]
        return False
