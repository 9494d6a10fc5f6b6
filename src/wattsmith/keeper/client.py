"""Reach a keeper: the administrator's service, or one that is started for this command."""

import os
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import asdict

from wattsmith.core.errors import Denied, KeeperGone, Unavailable
from wattsmith.core.guard import require_writable
from wattsmith.core.setting import Setting, SupportedSettings
from wattsmith.core.spawn import helper_command
from wattsmith.keeper import journal
from wattsmith.keeper.keeper import Inspection, KeeperProtocol, Restoration
from wattsmith.keeper.remote import find_service
from wattsmith.keeper.wire import (
    TIMEOUT_S,
    Message,
    Wire,
    inspections_in,
    peer,
    raise_if_error,
    restorations_in,
    supported_in,
)


def has_rights() -> bool:
    """Whether a keeper started as ourselves could do its work."""
    return os.geteuid() == 0 or journal.writable()


def connect_keeper(sudo: bool) -> KeeperProtocol:
    """The service if one answers, unless `sudo` asks for a keeper of this command's own."""
    require_writable()  # neither sudo nor a service would pass the variable on
    if sudo:
        return _OwnKeeperClient(sudo=os.geteuid() != 0)
    try:
        return find_service()
    except Unavailable as absence:
        if has_rights():
            return _OwnKeeperClient(sudo=False)
        raise Denied(
            f"changing GPU settings needs root, and {absence}. Add --sudo, which runs only the keeper as root, "
            "or ask the administrator for `wattsmith keeper`."
        ) from absence


class _OwnKeeperClient:
    """With sudo the keeper starts at once, since that may ask for a password. Otherwise it starts on first use."""

    def __init__(self, sudo: bool) -> None:
        self._sudo = sudo
        self._wire = _launch(["sudo", "--"]) if self._sudo else None
        self._leased: list[str] = []

    def recover(self, gpu_ids: Sequence[str]) -> list[Restoration]:
        return restorations_in(self._ask({"do": "recover", "gpus": list(gpu_ids)}))

    def lease(self, gpu_id: str) -> SupportedSettings:
        reply = self._ask({"do": "lease", "gpu": gpu_id})
        self._leased.append(gpu_id)
        return supported_in(reply)

    def inspect(self) -> list[Inspection]:
        return inspections_in(self._ask({"do": "inspect"}))

    def apply(self, setting: Setting) -> None:
        self._ask({"do": "apply", **asdict(setting)})

    def release(self) -> list[Restoration]:
        try:
            return restorations_in(self._ask({"do": "release"})) if self._leased else []
        except KeeperGone:
            return self._restore_by_new_keeper()
        finally:
            if self._wire:
                self._wire.connection.close()

    def _restore_by_new_keeper(self) -> list[Restoration]:
        """Ours has died. Another replays its journals, if it left any."""
        if not set(self._leased) & set(journal.journalled()):
            return [Restoration(gpu_id, "restored") for gpu_id in self._leased]
        self._wire = _launch(["sudo", "-n", "--"] if self._sudo else [])  # no password prompt: the job has the terminal
        return [
            gpu if gpu.state == "restored" else Restoration(gpu.gpu, "failed", gpu.detail)
            for gpu in self.recover(self._leased)
        ]

    def _ask(self, request: Message) -> Message:
        self._wire = self._wire or _launch([])
        try:
            reply = self._wire.ask(request)
        except OSError as error:
            self._wire.connection.close()
            raise KeeperGone("the keeper has ended, or no longer answers.") from error
        raise_if_error(reply)
        return reply


def _launch(prefix: list[str]) -> Wire:
    name = f"wattsmith-{os.urandom(12).hex()}"
    command = [*prefix, *helper_command("wattsmith.keeper.server", name)]
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("\0" + name)
            listener.listen(16)
            # Only sudo needs the terminal. Without it, a session of its own keeps Ctrl-C from the starting keeper.
            started = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=not prefix,
            )
            if started.returncode:
                last_line = started.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                cause = last_line or f"exit status {started.returncode}"
                raise Denied(f"the keeper could not be started ({cause}).")
            listener.settimeout(TIMEOUT_S)
            return _accept(listener)
    except OSError as error:
        raise Denied(f"the keeper could not be started ({error}).") from error


def _accept(listener: socket.socket) -> Wire:
    """Anybody may connect to an abstract socket, so only root and we ourselves are trusted."""
    while True:
        connection, _ = listener.accept()
        _, uid = peer(connection)
        if uid in (0, os.geteuid()):
            connection.settimeout(TIMEOUT_S)
            return Wire(connection)
        connection.close()
