"""Which processes are a job's, including those that have left its tree, as daemons and orphans have."""

import os
from contextlib import suppress

from wattsmith.job import proc
from wattsmith.job.hook.sitecustomize import FOLDER_VARIABLE


class Descendants(proc.ProcessSet):
    """An orphan is known by the name of the job's step folder in its environment.

    Adopting orphans as a subreaper would adopt the keeper too, which must survive whatever kills our tree.
    """

    def __init__(self, pid: int, uid: int, folder_name: str | None) -> None:
        super().__init__()
        self._pid, self._uid, self._folder_name = pid, uid, folder_name

    def _belongs(self, pid: int) -> bool:
        return proc.descends(pid, self._pid) or self._inherits_name(pid)

    def _inherits_name(self, pid: int) -> bool:
        """A process that sets its title overwrites its environment, so its ancestors are checked too."""
        with suppress(OSError):
            for process in proc.with_ancestors(pid):
                if proc.owner(process) != self._uid:  # anybody can copy the name
                    break
                theirs = proc.environment(process) or {}
                if self._folder_name in theirs.get(FOLDER_VARIABLE, "").split(os.pathsep):
                    # What srun starts has the environment too, but may be part of work on other machines.
                    return theirs.get("SLURM_STEP_ID") in (None, os.environ.get("SLURM_STEP_ID"))
        return False
