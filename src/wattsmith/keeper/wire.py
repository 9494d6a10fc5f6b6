"""What passes between a client and its keeper: one JSON object a line."""

import json
import socket
import struct
from typing import Any

from wattsmith.core import errors
from wattsmith.core.setting import Knob

LONGEST_MESSAGE = 1 << 20
_ERRORS = {
    kind.__name__: kind
    for kind in (errors.BadInput, errors.Busy, errors.Denied, errors.DeviceLost, errors.Unavailable, errors.Unsupported)
}


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._received = b""

    def send(self, message: dict[str, Any]) -> None:
        self.connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def receive(self) -> dict[str, Any]:
        """Raises OSError when the other side has gone or talks nonsense, and TimeoutError when it is silent."""
        while b"\n" not in self._received:
            data = self.connection.recv(65536)
            self._received += data
            if not data or len(self._received) > LONGEST_MESSAGE:
                raise ConnectionError("the connection has ended")
        line, _, self._received = self._received.partition(b"\n")
        try:
            return dict(json.loads(line))
        except (ValueError, TypeError, RecursionError) as error:
            raise ConnectionError("a message was malformed") from error


def peer_uid(connection: socket.socket) -> int:
    uid: int = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1]
    return uid


def describe(error: errors.WattsmithError) -> dict[str, Any]:
    return {"error": type(error).__name__, "message": str(error), "knob": getattr(error, "knob", None)}


def revive(reply: dict[str, Any]) -> errors.WattsmithError:
    if reply["knob"]:
        return errors.Unsupported(reply["message"], Knob(reply["knob"]))
    return _ERRORS.get(reply["error"], errors.WattsmithError)(reply["message"])
