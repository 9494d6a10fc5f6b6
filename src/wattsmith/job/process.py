"""Start a job as it would start alone, and wait for it."""

import errno
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from wattsmith.core.errors import CannotStart
from wattsmith.job import family
from wattsmith.job.kin import Kin
from wattsmith.job.listener import Listener
from wattsmith.job.signals import Forwarder
from wattsmith.job.tap import Tap
from wattsmith.job.user import User


class Job:
    """It shares our process group and inherits our descriptors, so the terminal treats it as its own."""

    def __init__(
        self, command: Sequence[str], progress_regex: str | None, note: Callable[[str], None], kin: Kin | None = None
    ) -> None:
        user = User.calling()
        environment = user.environment() | (kin.environment if kin else {})
        self._kin = kin
        self.listener: Listener | None = None
        self._tap: Tap | None = None
        self._forwarder = Forwarder(command)
        try:
            self.listener = Listener()
            user.give(self.listener.folder / "sitecustomize.py")
            user.give(self.listener.folder)
            environment = self.listener.environment(environment)
            if progress_regex is not None:
                self._tap = Tap(progress_regex, self.listener.folder, user)
                environment.setdefault("PYTHONUNBUFFERED", "1")  # or a pipe would get its steps minutes late
        except OSError as error:
            note(f"The job's steps cannot be heard ({error}).")
        try:
            self._process = self._start(list(command), environment, user)
        except OSError as error:
            self.close()
            if error.errno == errno.ENOENT:
                raise CannotStart(f"{command[0]}: command not found. Check its name and PATH.", 127) from error
            raise CannotStart(f"{command[0]}: {error.strerror}. Check that it is an executable file.", 126) from error
        finally:
            if self._tap:
                self._tap.hand_over()
        self._forwarder.aim(self._process.pid)

    def _start(self, command: list[str], environment: Mapping[str, str], user: User) -> "subprocess.Popen[bytes]":
        options = {"env": environment, "close_fds": False, **user.popen_options()}
        if self._tap:
            options |= {"stdout": self._tap.stdout, "stderr": self._tap.stderr}
        try:
            return subprocess.Popen(command, **options)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        # A script with no #! line goes to the shell, as it does under env.
        return subprocess.Popen(["/bin/sh", shutil.which(command[0]) or command[0], *command[1:]], **options)

    def wait(self) -> int:
        """The exit status, or minus the signal that ended it."""
        # It is reaped only once no signal can be sent on, because its id is then free for reuse.
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
        self._forwarder.stop()
        return self._process.wait()

    @property
    def told_to_end(self) -> bool:
        return self._forwarder.told_to_end

    def drain(self) -> None:
        if self._tap:
            self._tap.drain()

    def close(self) -> None:
        if self.listener:
            self.listener.close()

    def owns(self, pid: int) -> bool | None:
        """Whether a process on a GPU is the job's. In a container NVML may give the host's ids, which tell nothing."""
        if self._kin and self._kin.has(pid):
            return True
        try:
            return True if family.descends(pid, self._process.pid) else False if family.on_host() else None
        except OSError:
            return None


def end_like(status: int) -> int:
    """End as the job did, so that a shell sees the same signal. Returns the exit status if we are still here."""
    if status >= 0:
        return status
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
    return 128 - status
