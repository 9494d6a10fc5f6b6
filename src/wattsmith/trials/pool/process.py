"""The process in which a Worker runs, on a Dask worker's machine.

A Dask worker runs its tasks on threads, which share its folder, environment and signals. A Worker needs those to
itself, as it has on one machine. When the pipe of requests closes, the process ends its job and restores its GPU.
"""

import copyreg
import errno
import hashlib
import os
import pickle
import signal
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from time import monotonic, sleep
from typing import Any

from wattsmith.core.errors import Busy, CannotStart, WattsmithError
from wattsmith.devices import visible
from wattsmith.devices.discover import discover
from wattsmith.job import proc
from wattsmith.keeper.journal import FOLDER_VARIABLE
from wattsmith.trials.pool.base import MethodCall, R, Unfit, Worker

GRACE_S = 5.0  # between SIGTERM and SIGKILL
HANDOVER_S = 20.0  # for a lost worker's process to release its GPU


@dataclass(frozen=True)
class PoolDevice:
    id: str
    name: str
    environment: dict[str, str] = field(default_factory=dict)  # the environment that hides the other GPUs


@dataclass(frozen=True)
class HostDevices:
    host: str
    devices: list[PoolDevice]
    why_none: str | None = None


@dataclass(frozen=True)
class WorkerReply:
    value: Any = None
    error: Exception | None = None
    notes: tuple[str, ...] = ()
    restored: bool | None = None  # only in the last reply


class WorkerProcess:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self._worker: Worker | None = None

    def list_devices(self, cpu: bool) -> HostDevices:
        host = os.uname().nodename
        if cpu:
            lines = Path("/proc/cpuinfo").read_text().splitlines()
            names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
            return HostDevices(host, [PoolDevice(f"CPU-{host}", next(names, os.uname().machine))])
        machine = discover()
        gpus = [gpu.identity for gpu in machine.gpus]
        if len(gpus) > 1 and any(gpu.vendor != "nvidia" for gpu in gpus):
            return HostDevices(host, [], "it sees several GPUs. Give it one, for AMD with ROCR_VISIBLE_DEVICES.")
        given = os.environ.get(visible.VARIABLE)
        if given is not None and len(gpus) > len(given.split(",")):  # a number could mean any of them
            return HostDevices(host, [], "its machine's cards are not alike, so give it its own by UUID.")
        # Only NVIDIA's ids are sure to differ between machines.
        ids = [gpu.id if gpu.vendor == "nvidia" else f"{gpu.id}-{host}" for gpu in gpus]
        environment = [{visible.VARIABLE: gpu.id} if len(gpus) > 1 else {} for gpu in gpus]
        return HostDevices(host, list(map(PoolDevice, ids, (gpu.name for gpu in gpus), environment)), machine.no_gpu)

    def open(self, device: PoolDevice, worker: bytes) -> Any:
        self._lock = _locked(device.id)
        os.environ.update(device.environment)
        self._worker = opened = pickle.loads(worker)
        return opened.open(self.notes.append)

    def call(self, call: MethodCall[Any, R]) -> R:
        return call(self._worker)

    def close(self) -> bool:
        return self._worker.close() if self._worker else True


def _locked(device_id: str) -> socket.socket:
    """Two clients may want one GPU, and trials that change no setting take no lease."""
    name = hashlib.sha256(os.fsencode(f"{device_id} {os.environ.get(FOLDER_VARIABLE)}")).hexdigest()[:24]
    lock, until_s = socket.socket(socket.AF_UNIX), monotonic() + HANDOVER_S
    while True:
        try:
            lock.bind(f"\0wattsmith-card-{name}")
            return lock
        except OSError as error:
            if error.errno != errno.EADDRINUSE or monotonic() > until_s:
                raise Busy("its card is making another command's trials. Run again once that has ended.") from error
        sleep(0.1)


def main(arguments: list[str]) -> None:
    for descriptor in arguments:
        os.set_inheritable(int(descriptor), False)  # or a job would keep them open
    requests: Connection[Any, Any] = Connection(int(arguments[0]), writable=False)
    replies: Connection[Any, Any] = Connection(int(arguments[1]), readable=False)
    process, waiting, shutdown = WorkerProcess(), SimpleQueue[bytes](), _Shutdown()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    copyreg.pickle(CannotStart, lambda error: (CannotStart, (str(error), error.exit_status)))

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                waiting.put(requests.recv_bytes())
        shutdown.begin()
        waiting.put(b"")
        sleep(GRACE_S)
        shutdown.kill()

    def reply(**parts: Any) -> None:
        notes, process.notes[:] = tuple(process.notes), []
        with suppress(OSError):
            replies.send(WorkerReply(notes=notes, **parts))

    try:
        threading.Thread(target=listen, daemon=True).start()
        while request := waiting.get():
            try:
                answer = {"value": pickle.loads(request)(process)}
            except Exception as error:
                fault = Unfit(f"Wattsmith met a fault of its own there ({error!r}). Please report this.")
                answer = {"error": error if isinstance(error, WattsmithError) else fault}
            if not shutdown.begun.is_set():
                reply(**answer)
    finally:
        try:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            reply(restored=process.close())
        finally:
            shutdown.kill()
            os.killpg(0, signal.SIGKILL)  # with whatever a job has left behind


class _Shutdown:
    """A job's processes may have sessions of their own, as torchrun's do, so they are listed before any ends."""

    def __init__(self) -> None:
        self.begun = threading.Event()
        self._began: dict[int, int] = {}

    def begin(self) -> None:
        self.begun.set()
        self._list()
        os.killpg(0, signal.SIGTERM)

    def kill(self) -> None:
        self._list()
        for pid, began in list(self._began.items()):
            with suppress(OSError):
                if proc.stat(pid).began == began:
                    os.kill(pid, signal.SIGKILL)

    def _list(self) -> None:
        """A keeper is nobody's child, and so lives to restore the GPU."""
        for pid in {int(name) for name in os.listdir("/proc") if name.isdecimal()} - {os.getpid()}:
            with suppress(OSError):
                if proc.descends(pid, os.getpid()):
                    self._began[pid] = proc.stat(pid).began
