"""Carry lines between one wrapper and the others, through a torch.distributed store of their own.

It is a process apart, with the job's rights, so that neither PyTorch's size nor a call that hangs or crashes reaches
the wrapper. It imports nothing of Wattsmith's.

A line is a seat, a space and a message: where it goes, or where it came from. Seat 0 leads, and holds the store. An
empty message says that its sender has gone. The wrapper is also told `seat N` once, or `fail REASON`.
"""

import errno
import ipaddress
import os
import re
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from importlib import import_module
from typing import Any, NoReturn

MOST_BYTES = 2**18
SEARCH_S = 900.0  # torchrun itself waits ten minutes for its nodes
RETRY_S = 0.25
GREETING = timedelta(seconds=120)  # the leader listens before it has imported PyTorch
MOST_GREETINGS = 3
FAREWELL_S = 0.5
NEEDS = "the nodes agree through PyTorch 2.8 or later"
REMEDY = "Install it in Wattsmith's environment; its CPU build will do."
_LINE = re.compile(rb"[0-9]{1,4} [^\n]*")


def main(host: str, port: int, name: str, seats: int, role: str) -> None:
    # A scheduler signals every process of a job, and the result must still be gathered.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_wrapper, daemon=True).start()
    leads = role == "leader"
    listener = _listen(host, port, leads) if leads or role == "eager" else None
    try:
        distributed = import_module("torch.distributed")
    except Exception as error:
        _fail(f"{NEEDS}, which cannot be imported ({_gist(error)}). {REMEDY}")
    if not hasattr(getattr(distributed, "TCPStore", None), "queue_push"):
        _fail(f"{NEEDS}, and this one is older. {REMEDY}")

    def connect(**options: Any) -> Any:
        return distributed.TCPStore(host, port, timeout=GREETING, wait_for_workers=False, **options)

    began_s, greetings = time.monotonic(), 0
    while time.monotonic() - began_s < SEARCH_S and greetings < MOST_GREETINGS:
        if listener := listener or (None if role == "follower" else _listen(host, port, leads)):
            store = connect(is_master=True, master_listen_fd=listener.detach())
            store.set("job", name)
            _carry(store, connect(), 0)
        if not leads and _answers(host, port):
            try:
                store = connect()
                if store.get("job") != name.encode():
                    _fail(f"port {port} of {host} is another job's. Give every node the same --meet, with a free port.")
                if 0 < (seat := store.add("seats", 1)) < seats:  # else it is the last run's store, about to close
                    _carry(store, connect(), seat)
            except RuntimeError:
                greetings += 1
        time.sleep(RETRY_S)
    cause = "is in use" if leads else "has no leader"
    _fail(f"port {port} of {host} {cause}. Give every node the same --meet, with the address of one of them.")


def interface(host: str, address: str) -> str:
    """Where to listen. Some systems give their own name a loopback address, which no other machine could reach."""
    named = host.lower() != "localhost" and not re.fullmatch(r"[0-9.]+|.*:.*", host)
    return "" if named and ipaddress.ip_address(address).is_loopback else address


def _listen(host: str, port: int, surely: bool) -> socket.socket | None:
    """TCPStore would listen on every interface, so it is handed a socket. Only the host itself can make one."""
    try:
        places = sorted(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
    except (OSError, UnicodeError):
        return None
    for family, *_, place in places:
        try:
            return socket.create_server((interface(host, str(place[0])), *place[1:]), family=family, backlog=4096)
        except OSError as error:
            if error.errno != errno.EADDRNOTAVAIL:
                return None
    with suppress(OSError):  # the others reach this node through a translated address
        return socket.create_server(("", port), family=places[0][0], backlog=4096) if surely else None
    return None


def _answers(host: str, port: int) -> bool:
    with suppress(OSError, UnicodeError), socket.create_connection((host, port), timeout=5):
        return True
    return False


def _carry(outward: Any, inward: Any, seat: int) -> NoReturn:
    def fetch() -> None:
        inward.set_timeout(timedelta(hours=1))
        while True:
            with suppress(sys.modules["torch.distributed"].DistStoreError):  # an hour without mail
                line = inward.queue_pop(f"to/{seat}")
                if len(line) <= MOST_BYTES and _LINE.fullmatch(line):
                    _say(line)

    def dispatch() -> None:
        for line in sys.stdin.buffer:
            to, _, message = line.rstrip(b"\n").partition(b" ")
            outward.queue_push(f"to/{int(to)}", b"%d %s" % (seat, message))
        if seat:
            outward.queue_push("to/0", b"%d " % seat)
            outward.num_keys()  # its answer shows that the last line has arrived

    _say(b"seat %d" % seat)
    threading.Thread(target=_last, args=(fetch,), daemon=True).start()
    _last(dispatch)


def _last(action: Callable[[], None]) -> NoReturn:
    try:
        action()
    except Exception as error:
        _fail(f"the link to the other nodes has ended ({_gist(error)}).")
    os._exit(0)


def _end_with_wrapper() -> None:
    """Whatever call hangs meanwhile."""
    poll = select.poll()
    poll.register(0, select.POLLHUP)
    poll.poll()
    time.sleep(FAREWELL_S)
    os._exit(0)


def _gist(error: Exception) -> str:
    return re.split(r"\n|\. ", str(error))[0][:120] or type(error).__name__


def _say(line: bytes) -> None:
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()


def _fail(reason: str) -> NoReturn:
    with suppress(OSError):
        _say(f"fail {reason}".encode(errors="replace"))
    os._exit(1)


if __name__ == "__main__":
    _host, _port, _name, _seats, _role = sys.argv[1:]
    _last(lambda: main(_host, int(_port), _name, int(_seats), _role))
