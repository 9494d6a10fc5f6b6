"""One connection to the service, in a process of its own.

The thread that holds the GPUs never waits for the caller, who could otherwise hold a setting over the next user.
"""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from queue import Empty, Queue
from time import monotonic
from typing import Any, NamedTuple

from wattsmith.core.errors import BadInput, Busy, DeviceLost, KeeperGone, WattsmithError
from wattsmith.core.keepalive import SILENCE_S
from wattsmith.devices.access import access
from wattsmith.devices.base import Knobs
from wattsmith.keeper import journal, limits
from wattsmith.keeper.bounds import Bounds
from wattsmith.keeper.caller import Caller, Watch, opened_device, require_opened
from wattsmith.keeper.keeper import Keeper
from wattsmith.keeper.log import ServedKnobs, log, log_refusal
from wattsmith.keeper.server import answer
from wattsmith.keeper.wire import Malformed, Wire, describe

LOOK_S = 1.0
STUCK_S = 60  # then the alarm ends this process, and the service restores each of its GPUs apart


class _Request(NamedTuple):
    message: dict[str, Any]
    devices: list[int]  # those that came with it, open


class _CallersWire(Wire):
    longest = limits.MAX_REQUEST
    send_flags = Wire.send_flags | socket.MSG_DONTWAIT

    def request(self) -> _Request:
        self._devices: list[int | None] = []
        message = self.receive()
        return _Request(message, [device for device in self._devices if device is not None])

    def _read(self) -> bytes:
        # Looking at a descriptor, or closing it, can take as long as its sender likes: it may be on their FUSE mount.
        data, descriptors, flags, _ = socket.recv_fds(self.connection, self.longest, limits.MAX_DESCRIPTORS)
        try:
            self._devices += map(opened_device, descriptors)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        if flags & socket.MSG_CTRUNC or len(self._devices) > limits.MAX_DESCRIPTORS:
            raise Malformed("a message came with too many descriptors")
        return data


def keeper_for(whom: str, bounds: Bounds) -> Keeper:
    def open_knobs(gpu_id: str) -> Knobs:
        return ServedKnobs(access(gpu_id).knobs(), bounds, f"{whom}: {gpu_id}")

    return Keeper(open_knobs, journal.FileJournal, journal.journalled)


class ClientConnection:
    """A connection lasts for one request, or for as long as it holds a lease."""

    def __init__(self, connection: socket.socket, caller: Caller, bounds: Bounds) -> None:
        self._wire, self._caller, self._bounds = _CallersWire(connection), caller, bounds
        self._administrator = caller.is_administrator()
        self._keeper = keeper_for(str(caller), bounds)
        self._watches: dict[str, Watch] = {}
        self._requests: Queue[_Request | OSError] = Queue(1)

    def serve(self, stopping: Callable[[], bool]) -> bool:
        """Returns whether every GPU is restored."""
        threading.Thread(target=self._listen, daemon=True).start()
        farewell = None
        try:
            self._converse(stopping)
        except (Malformed, KeeperGone) as error:
            farewell = KeeperGone(f"the service has let go: {error}.")
            (log if self._keeper.leased else log_refusal)(f"{self._caller}: cut off: {error}")
        except OSError:
            pass
        finally:
            gpus = self._keeper.release()
        for gpu in gpus:
            if gpu.state == "failed":
                log(f"{self._caller}: {gpu.gpu} is NOT restored: {gpu.detail}")
        if farewell:  # it waits in the socket, so the caller learns the truth even with the service gone
            with suppress(OSError):
                self._wire.send(describe(farewell) | {"gpus": [asdict(gpu) for gpu in gpus]})
        return all(gpu.state == "restored" for gpu in gpus)

    def _listen(self) -> None:
        try:
            while True:
                self._requests.put(self._wire.request())
        except OSError as error:
            self._requests.put(error)

    def _converse(self, stopping: Callable[[], bool]) -> None:
        allowance, heard_s = limits.Allowance(limits.REQUESTS), monotonic()
        while True:
            signal.alarm(STUCK_S)
            request = None
            with suppress(Empty):
                request = self._requests.get(timeout=LOOK_S)
            if isinstance(request, OSError):
                raise request
            if stopping():
                raise KeeperGone("it is being stopped")
            self._look_for_others()
            if request:
                if not allowance.take():
                    raise KeeperGone("requests came too fast")
                self._wire.send(self._answer(request))
                if not self._keeper.leased:
                    return
                heard_s = monotonic()
            elif monotonic() - heard_s >= SILENCE_S:
                if not self._keeper.leased:
                    raise KeeperGone("no request came")
                self._keeper.rest()

    def _look_for_others(self) -> None:
        for gpu_id, watch in self._watches.items():
            try:
                watch.require_alone()
            except (Busy, DeviceLost) as error:
                raise KeeperGone(f"{gpu_id} is no longer to be steered, as {error}") from error

    def _answer(self, request: _Request) -> dict[str, Any]:
        try:
            reply = self._permitted(*request)
        except WattsmithError as error:
            reply = describe(error)
        if "error" in reply:
            log_refusal(f"{self._caller}: refused: {reply['message']}")
        return reply

    def _permitted(self, message: dict[str, Any], devices: list[int]) -> dict[str, Any]:
        match message:
            case {"do": "about"}:
                return {"allows": str(self._bounds), "changed": journal.journalled()}
            case {"do": "inspect" | "apply" | "release"}:  # these reach only what this connection has leased
                return answer(self._keeper, message)
            case {"do": "recover", "gpus": [str(gpu_id)]}:
                self._admit(gpu_id, devices)
                return answer(self._keeper, message)
            case {"do": "lease", "gpu": str(gpu_id)}:
                watch = self._admit(gpu_id, devices)
                supported = self._keeper.lease(gpu_id)
                if watch:
                    self._watches[gpu_id] = watch
                return asdict(supported)
        raise BadInput("the service does not know this request")

    def _admit(self, gpu_id: str, devices: list[int]) -> Watch | None:
        journal.check_id(gpu_id)
        if self._administrator:  # who may steer anybody's job, as `sudo wattsmith run` does
            return None
        gpu = access(gpu_id)
        require_opened(gpu, devices)
        watch = Watch(gpu, self._caller.uid)
        watch.require_alone(doubt_s=0)
        return watch
