"""What passes between a client and its keeper: one JSON object a line."""

import json
import socket
import struct
from collections.abc import Sequence
from typing import Any

from wattsmith.core import errors
from wattsmith.core.setting import Knob, SupportedSettings

TIMEOUT_S = 30.0
_ERRORS = {
    kind.__name__: kind
    for kind in (
        errors.BadInput,
        errors.Busy,
        errors.Denied,
        errors.DeviceLost,
        errors.KeeperGone,
        errors.Unavailable,
        errors.Unsupported,
    )
}


class Malformed(ConnectionError):
    """The other side talks nonsense."""


class Wire:
    longest = 1 << 20
    send_flags: int = socket.MSG_NOSIGNAL

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._received = b""

    def send(self, message: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
        data = json.dumps(message).encode() + b"\n"
        if descriptors:
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(descriptors)}i", *descriptors))
            data = data[self.connection.sendmsg([data], [rights], self.send_flags) :]
        if data:
            self.connection.sendall(data, self.send_flags)

    def _read(self) -> bytes:
        return self.connection.recv(65536)

    def receive(self) -> dict[str, Any]:
        """Raises OSError when the other side has gone or talks nonsense, and TimeoutError when it is silent."""
        while b"\n" not in self._received[: self.longest]:
            if len(self._received) >= self.longest:
                raise Malformed(f"a message was longer than {self.longest} bytes")
            if not (data := self._read()):
                raise ConnectionError("the connection has ended")
            self._received += data
        line, _, self._received = self._received.partition(b"\n")
        try:
            return dict(json.loads(line))
        except (ValueError, TypeError, RecursionError) as error:
            raise Malformed("a message was malformed") from error


def peer(connection: socket.socket) -> tuple[int, int]:
    """The other side's process and user, by the kernel's word."""
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def peer_uid(connection: socket.socket) -> int:
    return peer(connection)[1]


def supported_of(reply: dict[str, Any]) -> SupportedSettings:
    return SupportedSettings(**{knob: tuple(values) for knob, values in reply.items() if values})


def describe(error: errors.WattsmithError) -> dict[str, Any]:
    return {"error": type(error).__name__, "message": str(error), "knob": getattr(error, "knob", None)}


def revive(reply: dict[str, Any]) -> errors.WattsmithError:
    if reply["knob"]:
        return errors.Unsupported(reply["message"], Knob(reply["knob"]))
    return _ERRORS.get(reply["error"], errors.WattsmithError)(reply["message"])
