"""Where the leader listens, and how the others find it."""

import errno
import ipaddress
import re
import socket
from contextlib import suppress

BACKLOG = 4096
CONNECT_TIMEOUT_S = 5.0


class PortInUse(Exception):
    pass


def interface(host: str, address: str) -> str:
    """Where to listen. Debian gives its own name a loopback address, which no other machine could reach."""
    is_local_or_numeric = re.fullmatch(r".*\blocalhost[46]?(\.localdomain[46]?)?|[0-9.]+|.*:.*", host.lower())
    return "" if ipaddress.ip_address(address).is_loopback and not is_local_or_numeric else address


def listen(host: str, port: int, surely: bool) -> socket.socket | None:
    """None unless this machine is the host. `surely` says that it is, whatever its addresses are."""
    try:
        places = sorted(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
    except (OSError, UnicodeError):
        return None
    choices = [(family, (interface(host, str(place[0])), *place[1:])) for family, *_, place in places]
    if surely:  # the others reach this node through a translated address
        choices.append((places[0][0], ("", port)))
    for family, address in choices:
        try:
            return socket.create_server(address, family=family, backlog=BACKLOG)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise PortInUse from error
    return None


def reach(host: str, port: int) -> str | None:
    """ZeroMQ's name for the first of the host's addresses that answers. By itself it would try only one."""
    with suppress(OSError, UnicodeError), socket.create_connection((host, port), CONNECT_TIMEOUT_S) as connection:
        if connection.getsockname() != connection.getpeername():  # TCP can connect a socket to itself
            address, _ = socket.getnameinfo(connection.getpeername(), socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)
            return f"tcp://[{address}]:{port}" if ":" in address else f"tcp://{address}:{port}"
    return None
