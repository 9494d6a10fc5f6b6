"""The keeper's process: serve one client, and restore its GPUs however that client ends."""

import os
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from wattsmith.core.errors import BadInput, WattsmithError
from wattsmith.core.guard import require_writable
from wattsmith.core.keepalive import SILENCE_S
from wattsmith.core.setting import Setting
from wattsmith.devices import amd_card, intel, jetson, nvml, sysfs
from wattsmith.devices.amd_knobs import AmdKnobs
from wattsmith.devices.base import Knobs
from wattsmith.devices.nvml_knobs import NvmlKnobs
from wattsmith.devices.plain import NoKnobs
from wattsmith.keeper import journal
from wattsmith.keeper.keeper import Keeper
from wattsmith.keeper.wire import Wire, describe, peer_uid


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
    _forget_paths(peer_uid(connection))
    if os.fork():
        return 0
    os.setsid()
    os.umask(0o022)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    serve(Wire(connection), Keeper(_open_knobs, journal.FileJournal, journal.journalled))
    return 0


def _forget_paths(client_uid: int) -> None:
    """sudo can be told to pass variables on, and root must not write where somebody with fewer rights points."""
    for_another = client_uid != os.geteuid()
    if for_another or os.environ.get("SUDO_UID", "0") != "0":
        os.environ.pop(sysfs.ROOT_VARIABLE, None)
    if for_another:
        os.environ.pop(journal.FOLDER_VARIABLE, None)


def _open_knobs(gpu_id: str) -> Knobs:
    maker = gpu_id.partition("-")[0]
    if maker == amd_card.ID_PREFIX:
        return AmdKnobs(gpu_id)
    if maker in (intel.ID_PREFIX, jetson.ID_PREFIX):
        return NoKnobs()
    nvml.start()  # counted by the driver, and never undone: without persistence mode, its last client resets the GPU
    return NvmlKnobs(gpu_id)


def serve(wire: Wire, keeper: Keeper) -> None:
    wire.connection.settimeout(SILENCE_S)
    try:
        with suppress(OSError):
            while True:
                try:
                    request = _next_request(wire)
                except TimeoutError:
                    keeper.rest()
                else:
                    wire.send(answer(keeper, request))
    finally:
        keeper.release()


def _next_request(wire: Wire) -> dict[str, Any]:
    """SIGTERM is let in only here, never between a journal entry and its write."""
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        return wire.receive()
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})


def answer(keeper: Keeper, request: dict[str, Any]) -> dict[str, Any]:
    try:
        match request:
            case {"do": "recover", "gpus": list(gpu_ids)}:
                return {"gpus": [asdict(gpu) for gpu in keeper.recover(gpu_ids)]}
            case {"do": "lease", "gpu": str(gpu_id)}:
                return asdict(keeper.lease(gpu_id))
            case {
                "do": "apply",
                "core_mhz": int() | None as core_mhz,
                "mem_mhz": int() | None as mem_mhz,
                "power_limit_w": int() | float() | None as power_limit_w,
            }:
                keeper.apply(Setting(core_mhz, mem_mhz, power_limit_w))
                return {}
            case {"do": "inspect"}:
                return {"gpus": [asdict(gpu) for gpu in keeper.inspect()]}
            case {"do": "release"}:
                return {"gpus": [asdict(gpu) for gpu in keeper.release()]}
        raise BadInput("the keeper does not know this request")
    except WattsmithError as error:
        return describe(error)
