"""Which processes are a job's, including those that have left its tree, as daemons and orphans have."""

import os
from contextlib import suppress

from wattsmith.job import family
from wattsmith.job.attached import environment
from wattsmith.job.hook.sitecustomize import FOLDER_VARIABLE

MAX_REMEMBERED = 4096


class Descendants:
    """An orphan is known by the name of the job's step folder in its environment.

    Adopting orphans as a subreaper would adopt the keeper too, which must survive whatever kills our tree.
    """

    def __init__(self, pid: int, uid: int, folder_name: str | None) -> None:
        self._pid, self._uid, self._folder_name = pid, uid, folder_name
        self._known: set[tuple[int, int]] = set()  # one that is ending no longer shows its environment

    def has(self, pid: int) -> bool:
        """Raises OSError if the process is not there."""
        process = (pid, family.stat(pid).began)
        if process not in self._known and (family.descends(pid, self._pid) or self._inherits_name(pid)):
            if len(self._known) >= MAX_REMEMBERED:
                self._known.clear()
            self._known.add(process)
        return process in self._known

    def _inherits_name(self, pid: int) -> bool:
        """A process that sets its title overwrites its environment, so its ancestors are asked too."""
        with suppress(OSError):
            while pid > 1 and os.stat(f"/proc/{pid}").st_uid == self._uid:  # anybody can copy the name
                theirs = environment(pid) or {}
                if self._folder_name in theirs.get(FOLDER_VARIABLE, "").split(os.pathsep):
                    # What srun starts has the environment too, but may be part of work on other machines.
                    return theirs.get("SLURM_STEP_ID") in (None, os.environ.get("SLURM_STEP_ID"))
                pid = family.stat(pid).parent
        return False
