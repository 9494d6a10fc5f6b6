"""ZeroMQ sockets that are encrypted, and authenticated both ways, by CURVE (https://rfc.zeromq.org/spec/26/).

The leader has one key pair and the followers share another. Both follow from the user's secret and the job's name.
"""

import hmac
import socket
import struct

import zmq
from zmq.utils import z85

HANDSHAKE_TIMEOUT_MS = 5000
CLIENT_EVENTS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED

Socket = zmq.Socket[bytes]


class SecureSockets:
    def __init__(self, secret: bytes, job: str, max_bytes: int) -> None:
        self._leader, self._follower = (
            z85.encode(hmac.digest(secret, f"wattsmith {role} {job}".encode(), "sha256"))
            for role in ("leader", "follower")
        )
        self._max_bytes = max_bytes
        self.context = zmq.Context()

    def serve(self, listener: socket.socket) -> tuple[Socket, Socket, Socket]:
        """The server, its monitor, and the socket on which it asks whom to admit. Answer that with `authenticate`."""
        # Without this handler, a CURVE server admits every client (https://rfc.zeromq.org/spec/27/).
        requests = self._socket(zmq.REP)
        requests.bind("inproc://zeromq.zap.01")
        server = self._socket(zmq.ROUTER)
        server.curve_server, server.curve_secretkey = True, self._leader
        monitor = server.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL)
        listener.setblocking(False)
        server.use_fd = listener.detach()
        server.bind("tcp://127.0.0.1:*")  # only a name: the listener has its address already
        return server, monitor, requests

    def authenticate(self, requests: Socket) -> None:
        version, request, _domain, _address, _identity, mechanism, *credentials = requests.recv_multipart()
        expected = z85.decode(zmq.curve_public(self._follower))
        admitted = mechanism == b"CURVE" and hmac.compare_digest(b"".join(credentials), expected)
        requests.send_multipart([version, request, b"200" if admitted else b"400", b"", b"", b""])

    def connect(self, endpoint: str) -> tuple[Socket, Socket] | None:
        """The client and its monitor, or None unless the server proves that it is this job's leader."""
        client = self._socket(zmq.DEALER)
        client.curve_secretkey, client.curve_publickey = self._follower, zmq.curve_public(self._follower)
        client.curve_serverkey = zmq.curve_public(self._leader)
        client.ipv6 = "[" in endpoint
        client.reconnect_ivl = -1  # a new connection would have no node rank
        monitor = client.get_monitor_socket(CLIENT_EVENTS)
        client.connect(endpoint)
        if monitor.poll(HANDSHAKE_TIMEOUT_MS) and read_event(monitor)[0] == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            return client, monitor
        close(client, monitor)
        return None

    def _socket(self, kind: int) -> Socket:
        made: Socket = self.context.socket(kind)
        made.maxmsgsize, made.handshake_ivl = self._max_bytes, HANDSHAKE_TIMEOUT_MS
        return made


def read_event(monitor: Socket) -> tuple[int, int]:
    """Its kind and its value."""
    kind, value = struct.unpack("=HI", monitor.recv_multipart()[0])
    return kind, value


def close(client: Socket, monitor: Socket) -> None:
    client.disable_monitor()
    monitor.close(0)
    client.close(0)
