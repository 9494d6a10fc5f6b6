"""The process that holds a station on a worker's machine.

A Dask worker runs its tasks on threads, and all of them share its folder, environment and signals. Here a station has
those to itself, as on one machine. When its requests' pipe closes, it ends its job and puts its card back.
"""

import copyreg
import errno
import hashlib
import os
import pickle
import signal
import socket
import threading
from collections.abc import Callable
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
from wattsmith.job import family
from wattsmith.keeper.journal import FOLDER_VARIABLE
from wattsmith.trials.pool.base import Station, Unfit

GRACE_S = 5.0  # between SIGTERM and SIGKILL
HANDOVER_S = 20.0  # for a lost worker's agent to let go of its card


@dataclass(frozen=True)
class Device:
    id: str
    name: str
    pins: dict[str, str] = field(default_factory=dict)  # the environment that hides the other GPUs


@dataclass(frozen=True)
class Survey:
    host: str
    devices: list[Device]
    why_none: str | None = None


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: Exception | None = None
    notes: tuple[str, ...] = ()
    restored: bool | None = None  # only in the last


class Agent:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self._station: Station[Any] | None = None

    def survey(self, cpu: bool) -> Survey:
        host = os.uname().nodename
        if cpu:
            lines = Path("/proc/cpuinfo").read_text().splitlines()
            names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
            return Survey(host, [Device(f"CPU-{host}", next(names, os.uname().machine))])
        machine = discover()
        gpus = [gpu.identity for gpu in machine.gpus]
        if len(gpus) > 1 and any(gpu.vendor != "nvidia" for gpu in gpus):
            return Survey(host, [], "it sees several GPUs. Give it one, for AMD with ROCR_VISIBLE_DEVICES.")
        if len(gpus) > len(os.environ.get(visible.VARIABLE, "," * len(gpus)).split(",")):  # it may be given no other
            return Survey(host, [], "its machine's cards are not alike, so give it its own by UUID.")
        # Only NVIDIA's ids are sure to differ between machines.
        ids = [gpu.id if gpu.vendor == "nvidia" else f"{gpu.id}-{host}" for gpu in gpus]
        pins = [{visible.VARIABLE: gpu.id} if len(gpus) > 1 else {} for gpu in gpus]
        return Survey(host, list(map(Device, ids, (gpu.name for gpu in gpus), pins)), machine.no_gpu)

    def open(self, device: Device, station: bytes) -> Any:
        self._lock = _locked(device.id)
        os.environ.update(device.pins)
        self._station = opened = pickle.loads(station)
        return opened.open(self.notes.append)

    def call(self, call: Callable[[Any], Any]) -> Any:
        return call(self._station)

    def close(self) -> bool:
        return self._station.close() if self._station else True


def _locked(device_id: str) -> socket.socket:
    """Two clients may want one card, and trials that change no setting take no lease."""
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
    agent, waiting, ending = Agent(), SimpleQueue[bytes](), _Ending()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    copyreg.pickle(CannotStart, lambda error: (CannotStart, (str(error), error.exit_status)))

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                waiting.put(requests.recv_bytes())
        ending.begin()
        waiting.put(b"")
        sleep(GRACE_S)
        ending.kill()

    def reply(**parts: Any) -> None:
        notes, agent.notes[:] = tuple(agent.notes), []
        with suppress(OSError):
            replies.send(Reply(notes=notes, **parts))

    try:
        threading.Thread(target=listen, daemon=True).start()
        while request := waiting.get():
            try:
                answer = {"value": pickle.loads(request)(agent)}
            except Exception as error:
                fault = Unfit(f"Wattsmith met a fault of its own there ({error!r}). Please report this.")
                answer = {"error": error if isinstance(error, WattsmithError) else fault}
            if not ending.begun.is_set():
                reply(**answer)
    finally:
        try:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            reply(restored=agent.close())
        finally:
            ending.kill()
            os.killpg(0, signal.SIGKILL)  # with whatever a job has left behind


class _Ending:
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
                if family.stat(pid).began == began:
                    os.kill(pid, signal.SIGKILL)

    def _list(self) -> None:
        """A keeper is nobody's child, and so lives to restore the card."""
        for pid in {int(name) for name in os.listdir("/proc") if name.isdecimal()} - {os.getpid()}:
            with suppress(OSError):
                if family.descends(pid, os.getpid()):
                    self._began[pid] = family.stat(pid).began
