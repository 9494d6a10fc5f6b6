"""What runs in a Dask worker: pass requests to a WorkerProcess, and end that when its client has gone.

A client holds a small result on the worker, its *claim*. However the client ends, the scheduler then frees the claim.
"""

import asyncio
import fcntl
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from tempfile import TemporaryFile
from time import monotonic, sleep
from typing import IO, Any

from distributed import get_worker

POLL_EVERY_S = 0.1
SHUTDOWN_S = 60.0  # a keeper is given half of this to answer
MAX_OUTPUT_BYTES = 2**20  # of each stream, from one call
_START = "import sys; sys.path[:] = {path!r}; from wattsmith.trials.pool.process import main; main(sys.argv[1:])"

_supervisors: dict[str, "_Supervisor"] = {}


@dataclass(frozen=True)
class ProcessResponse:
    reply: bytes | None  # None if the process has ended without one
    stdout: bytes = b""
    stderr: bytes = b""


class _Supervisor:
    def __init__(self, environment: Mapping[str, str]) -> None:
        theirs, self._requests = Pipe(duplex=False)
        self._replies, theirs_too = Pipe(duplex=False)
        self._files = ExitStack()
        self._output = [self._files.enter_context(TemporaryFile()) for _ in range(2)]  # noqa: SIM115
        for file in self._output:
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)  # so that it can be emptied under its writers
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        self._last = ProcessResponse(None)
        descriptors, path = [theirs.fileno(), theirs_too.fileno()], [os.path.abspath(folder) for folder in sys.path]
        with theirs, theirs_too:
            # Not multiprocessing's: a worker may be daemonic, and then may have no such children.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START.format(path=path), *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=self._output[0],
                stderr=self._output[1],
                pass_fds=descriptors,
                env={**os.environ, **environment},
                start_new_session=True,
            )

    def ask(self, request: bytes) -> ProcessResponse:
        with self._receiving:
            with self._sending, suppress(OSError):
                self._requests.send_bytes(request)
            return self._receive()

    def stop(self) -> ProcessResponse:
        """Its last reply, even if a call that was under way has had that already."""
        with self._sending:
            self._requests.close()
        until_s = monotonic() + SHUTDOWN_S
        while not self._has_ended() and monotonic() < until_s:
            sleep(POLL_EVERY_S / 4)
        with self._sending:
            if self._process.returncode is None:  # once it is reaped, its id may be another's
                os.killpg(self._process.pid, signal.SIGKILL)
                with suppress(subprocess.TimeoutExpired):  # a driver can hold it
                    self._process.wait(1)
        with self._receiving:
            while not self._replies.closed and self._replies.poll() and self._receive().reply:
                pass
            self._replies.close()
            self._files.close()
            return self._last

    def _has_ended(self) -> bool:
        with suppress(ChildProcessError):
            return bool(os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG))
        return True

    def _receive(self) -> ProcessResponse:
        try:
            self._last = ProcessResponse(self._replies.recv_bytes())
        except (EOFError, OSError):
            return ProcessResponse(None, *map(_drain, self._output))
        return ProcessResponse(self._last.reply, *map(_drain, self._output))


def _drain(file: IO[bytes]) -> bytes:
    if file.closed:
        return b""
    left_out = max(os.fstat(file.fileno()).st_size - MAX_OUTPUT_BYTES, 0)
    end = os.pread(file.fileno(), MAX_OUTPUT_BYTES, left_out)
    os.ftruncate(file.fileno(), 0)
    return f"[{left_out:,} bytes are left out]\n".encode() + end if left_out else end


def _watch(worker: Any, claim: str) -> None:
    while claim in worker.data and worker.status.name not in ("closing", "closed", "failed"):
        sleep(POLL_EVERY_S)
    _supervisors[claim].stop()
    del _supervisors[claim]


def begin(claim: bytes, request: bytes, environment: Mapping[str, str]) -> ProcessResponse:
    """A claim comes as bytes, because Dask would put a key's result in place of its text."""
    supervisor = _supervisors[claim.decode()] = _Supervisor(environment)
    threading.Thread(target=_watch, args=(get_worker(), claim.decode()), daemon=True).start()
    return supervisor.ask(request)


def ask(claim: bytes, request: bytes) -> ProcessResponse:
    supervisor = _supervisors.get(claim.decode())
    return supervisor.ask(request) if supervisor else ProcessResponse(None)


async def stop(claim: bytes) -> ProcessResponse:
    """It is not submitted as a task, since the worker's only thread may be taken by the call that it must end."""
    supervisor = _supervisors.get(claim.decode())
    return await asyncio.to_thread(supervisor.stop) if supervisor else ProcessResponse(None)
