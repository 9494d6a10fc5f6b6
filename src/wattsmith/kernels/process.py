"""A worker process, which is started again when it has crashed or hung."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from wattsmith.core.errors import BadInput, Unavailable
from wattsmith.core.outcome import Failed, Failure
from wattsmith.job.user import User
from wattsmith.kernels.base import ComputeDevice, Language
from wattsmith.kernels.shared import Shared
from wattsmith.runtime.blas import ONE_THREAD

WORKER = "wattsmith.kernels.worker"
START_S = 120.0
SLICE_S = 0.2
MAX_REASON = 4000
HARMLESS = (Failure.COMPILE, Failure.LAUNCH)  # after any other, a variant may have written where it should not
FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
_START = "import sys; sys.path[:] = {path!r}; from {worker} import main; main({descriptor}, {parent})"


class Killed(Failed):
    """Somebody ended the worker, which need not be the variant's fault."""


class WorkerProcess:
    """`pids` is given the id of every process that it starts."""

    def __init__(self, language: Language, device: str | None, folder: Path, worker: str, pids: set[int]) -> None:
        self._language, self._wanted, self._folder, self._worker, self._pids = language, device, folder, worker, pids
        self._process: subprocess.Popen[bytes] | None = None
        self._loaded: Shared | None = None

    def load(self, arguments: Shared) -> None:
        self._loaded = arguments
        if self._process:
            self._set_up("the arguments cannot be put on the device", "load", arguments)

    def ask(self, timeout_s: float, action: str, *arguments: object) -> Any:
        """Call a method of the worker. Raises Failed."""
        if not self._process:
            self.start()
            if self._loaded:
                self.load(self._loaded)
        return self._ask(timeout_s, action, *arguments)

    def kill(self) -> None:
        """From any thread."""
        if process := self._process:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with any linker that it has started

    def close(self) -> None:
        if process := self._process:
            self.kill()
            self._process = None
            with suppress(subprocess.TimeoutExpired):  # a driver can hold it
                process.wait(10)
            self._connection.close()
            self._errors.close()

    def start(self) -> ComputeDevice:
        self._connection, theirs = Pipe()
        self._errors = TemporaryFile()  # noqa: SIM115
        user, path = User.calling(), [os.path.abspath(folder) for folder in sys.path]
        code = _START.format(path=path, worker=self._worker, descriptor=theirs.fileno(), parent=os.getpid())
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-W", "ignore", "-c", code],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=self._errors,
                    pass_fds=[theirs.fileno()],
                    cwd=self._folder,
                    env=user.environment() | ONE_THREAD | {"PYOPENCL_NO_CACHE": "1"},
                    start_new_session=True,  # Ctrl-C is for the tuner, and is no crash
                    **user.popen_options(),
                )
            except OSError as error:
                raise Unavailable(f"the worker process cannot be started ({error}).") from error
        self._pids.add(self._process.pid)
        return ComputeDevice(**self._set_up("the device cannot be opened", "open", self._language, self._wanted))

    def _set_up(self, otherwise: str, action: str, *arguments: object) -> Any:
        try:
            return self._ask(START_S, action, *arguments)
        except Failed as failed:
            raise Unavailable(f"{otherwise}: {' '.join(str(failed).split())}.") from failed

    def _ask(self, timeout_s: float, action: str, *arguments: object) -> Any:
        try:
            self._send(action, arguments)
            # In slices, so that time for which we were stopped does not count.
            if not any(self._connection.poll(SLICE_S) for _ in range(max(round(timeout_s / SLICE_S), 1))):
                self.close()
                verb = "compile" if action == "compile" else "end"
                raise Failed(Failure.HANG, f"it did not {verb} in {timeout_s:.3g} s")
            reply, content = json.loads(self._connection.recv_bytes()), self._connection.recv_bytes()
        except (EOFError, OSError, ValueError):
            raise self._crash_error() from None
        if "error" in reply:
            self.close()
            raise (BadInput if reply["error"] == "BadInput" else Unavailable)(reply["reason"])
        if "failure" in reply:
            if reply["failure"] not in HARMLESS:
                self.close()
            raise Failed(Failure(reply["failure"]), reply["reason"][:MAX_REASON])
        return reply.get("value", content)

    def _send(self, action: str, arguments: tuple[object, ...]) -> None:
        if arguments and isinstance(shared := arguments[0], Shared):
            self._connection.send((action, shared.layout))
            send_handle(self._connection, shared.file.fileno(), None)
            os.set_blocking(self._connection.fileno(), True)  # which that undoes, if sockets have a default timeout
        else:
            self._connection.send((action, arguments))

    def _crash_error(self) -> Failed:
        assert self._process
        status = None
        with suppress(subprocess.TimeoutExpired):
            status = self._process.wait(5)
        self._errors.seek(max(self._errors.seek(0, os.SEEK_END) - 300, 0))
        last_line = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        self.close()
        how = signal.strsignal(-status) if status and status < 0 else f"exit status {status}"
        kind = Killed if status and -status in FROM_OUTSIDE else Failed
        return kind(Failure.CRASH, f"its process ended ({how}){f': {last_line}' if last_line else ''}")
