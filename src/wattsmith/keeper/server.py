"""A command's own keeper, as a process: serve one client, and restore its GPUs however that client ends."""

import os
import signal
import socket
import sys
from contextlib import suppress

from wattsmith.core.errors import WattsmithError
from wattsmith.core.guard import require_writable
from wattsmith.core.keepalive import KEEPALIVE_TIMEOUT_S
from wattsmith.devices import sysfs
from wattsmith.devices.access import open_knobs
from wattsmith.keeper import journal
from wattsmith.keeper.keeper import Keeper
from wattsmith.keeper.wire import Message, Wire, answer, peer


def main(arguments: list[str]) -> int:
    """Connect to the client's abstract socket, and go on in the background.

    Returning at once lets sudo finish before the job starts, so that it never shares the job's terminal.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    connection = socket.socket(socket.AF_UNIX)
    try:
        require_writable()
        connection.connect("\0" + arguments[0])
    except (OSError, WattsmithError) as error:
        print(error, file=sys.stderr)
        return 1
    _, client_uid = peer(connection)
    _forget_paths(client_uid)
    if os.fork():
        return 0
    os.setsid()
    os.umask(0o022)
    devnull = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(devnull, stream)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    _serve(Wire(connection), Keeper(open_knobs, journal.FileJournal, journal.journalled))
    return 0


def _forget_paths(client_uid: int) -> None:
    """sudo can be told to pass variables on, and root must not write where somebody with fewer rights points."""
    for_another = client_uid != os.geteuid()
    if for_another or os.environ.get("SUDO_UID", "0") != "0":
        os.environ.pop(sysfs.ROOT_VARIABLE, None)
    if for_another:
        os.environ.pop(journal.FOLDER_VARIABLE, None)


def _serve(wire: Wire, keeper: Keeper) -> None:
    wire.connection.settimeout(KEEPALIVE_TIMEOUT_S)
    try:
        with suppress(OSError):
            while True:
                try:
                    request = _next_request(wire)
                except TimeoutError:  # the client is stopped or stuck, and must not keep its GPUs slow
                    keeper.rest()
                else:
                    wire.send(answer(keeper, request))
    finally:
        keeper.release()


def _next_request(wire: Wire) -> Message:
    """SIGTERM is let in only here, never between a journal entry and its write."""
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        return wire.receive()
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
