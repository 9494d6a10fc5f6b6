"""Find the administrator's service, and talk to it."""

import os
import socket
import stat
import struct
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from wattsmith.core.errors import Busy, Denied, KeeperGone, Unavailable, WattsmithError
from wattsmith.core.guard import require_writable
from wattsmith.core.namespaces import unmapped_uid
from wattsmith.core.setting import AS_FOUND, Setting, SupportedSettings
from wattsmith.keeper import journal, limits
from wattsmith.keeper.keeper import Inspection, Restoration
from wattsmith.keeper.wire import TIMEOUT_S, Wire, peer, revive, supported_of

VARIABLE = "WATTSMITH_KEEPER"
BUSY_S = 3.0  # the service takes a second to end a lease that an earlier user has kept, or to restart
RETURN_S = 10.0  # for a service that is being restarted
PAUSE_S = 0.5
OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


def default_path() -> Path:
    return journal.folder() / "keeper.sock"


def find_service() -> "ServiceClient":
    """Raises Unavailable, with what is amiss at the first place that was looked in."""
    require_writable()
    refusals = []
    for path in filter(None, (os.environ.get(VARIABLE), str(default_path()))):
        try:
            with suppress(BlockingIOError):  # its queue is full, and the job must not wait for that
                _connect(path, 0).close()
            return ServiceClient(os.path.abspath(path))
        except PermissionError as error:
            refusals.append(f"the service at {path} {'is closed to this user' if error.errno else error}")
        except OSError:
            refusals.append(f"no service answers at {path}")
    raise Unavailable(refusals[0])


def _connect(path: str, timeout_s: float) -> socket.socket:
    with ExitStack() as undo:
        connection = undo.enter_context(socket.socket(socket.AF_UNIX))
        # Python's own timeout does not wait for room in the queue.
        connection.setblocking(bool(timeout_s))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", int(timeout_s), 0))
        connection.connect(path)
        if not _is_trusted(peer(connection)[1], path):  # it would be handed the GPU's descriptor
            raise PermissionError("is not root's, and so is not used")
        connection.settimeout(timeout_s)
        undo.pop_all()
    return connection


def _is_trusted(uid: int, path: str) -> bool:
    """From a user namespace, as under rootless Apptainer, root looks like anybody. The socket's place must then do."""
    if uid in (0, os.geteuid()):
        return True
    folders = {*Path(path).absolute().parents, *Path(path).resolve().parents}
    return uid == unmapped_uid() and not any(folder.stat().st_mode & OTHERS_WRITE for folder in folders)


class ServiceClient:
    """It is connected only while it holds a lease, so until then the service may come and go."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._wire: Wire | None = None
        self._leased: list[str] = []
        self._changed = False  # as far as can be ruled out
        self._farewell: list[Restoration] | None = None
        self._patience_s, self._asked_s = TIMEOUT_S, 0.0

    def allows(self) -> str:
        return str(self._ask({"do": "about"})["allows"])

    def recover(self, gpu_ids: Sequence[str]) -> list[Restoration]:
        changed = self._insist({"do": "about"})["changed"]
        return [gpu for gpu_id in changed if gpu_id in gpu_ids for gpu in self._recover(gpu_id)]

    def _recover(self, gpu_id: str) -> list[Restoration]:
        try:
            return [Restoration(**gpu) for gpu in self._ask({"do": "recover", "gpus": [gpu_id]}, gpu_id)["gpus"]]
        except Busy as error:
            return [Restoration(gpu_id, "in_use", str(error))]
        except (Denied, Unavailable) as error:
            return [Restoration(gpu_id, "not_visible", str(error))]

    def lease(self, gpu_id: str) -> SupportedSettings:
        from wattsmith.devices.access import has_knobs  # the job would wait while it loads

        return (
            supported_of(self._insist({"do": "lease", "gpu": gpu_id}, gpu_id))
            if has_knobs(gpu_id)
            else SupportedSettings()
        )

    def inspect(self) -> list[Inspection]:
        if not self._leased:
            return []
        self._changed = True
        inspections = [Inspection(**gpu) for gpu in self._ask({"do": "inspect"})["gpus"]]
        self._changed = False
        return inspections

    def apply(self, setting: Setting) -> None:
        if self._leased:
            self._changed |= setting != AS_FOUND
            self._ask({"do": "apply", **asdict(setting)})
            self._changed = setting != AS_FOUND

    def release(self) -> list[Restoration]:
        leased, gpus = self._leased, None
        with suppress(KeeperGone):
            gpus = [Restoration(**gpu) for gpu in self._ask({"do": "release"})["gpus"]] if leased else []
        gpus = self._farewell if gpus is None else gpus
        self._leased, self._farewell = [], None
        self._hang_up()
        return self._inquire(leased) if gpus is None else gpus

    def _inquire(self, leased: list[str]) -> list[Restoration]:
        """The service went without a word. Only one that is back can say that the GPUs are restored."""
        left = dict.fromkeys(leased if self._changed else (), "the service has gone, and restores it on its next start")
        until_s, self._patience_s = monotonic() + RETURN_S, RETURN_S
        while left and monotonic() < until_s:
            sleep(PAUSE_S)
            with suppress(WattsmithError):
                left = {gpu.gpu: gpu.detail for gpu in self.recover(list(left)) if gpu.state != "restored"}
        return [
            Restoration(gpu, "failed", left[gpu]) if gpu in left else Restoration(gpu, "restored") for gpu in leased
        ]

    def _insist(self, request: dict[str, Any], gpu_id: str | None = None) -> dict[str, Any]:
        until_s = monotonic() + BUSY_S
        while True:
            try:
                return self._ask(request, gpu_id)
            except (Busy, KeeperGone):
                if monotonic() >= until_s:
                    raise
            sleep(PAUSE_S)

    def _ask(self, request: dict[str, Any], gpu_id: str | None = None) -> dict[str, Any]:
        sleep(max(self._asked_s + 1 / limits.REQUESTS.per_s - monotonic(), 0))
        self._asked_s = monotonic()
        try:
            reply = self._exchange(request, gpu_id)
        except OSError as error:
            self._hang_up()
            raise KeeperGone("the keeper's service has ended, or no longer answers.") from error
        if request["do"] == "lease" and "error" not in reply and gpu_id not in self._leased:
            self._leased.append(request["gpu"])
        if self._leased and "error" in reply and "gpus" in reply:
            self._farewell = [Restoration(**gpu) for gpu in reply["gpus"]]
        if not self._leased or self._farewell is not None:
            self._hang_up()
        if "error" in reply:
            raise revive(reply)
        return reply

    def _exchange(self, request: dict[str, Any], gpu_id: str | None) -> dict[str, Any]:
        if self._leased and not self._wire:
            raise ConnectionError("the leases ended with their connection")
        with ExitStack() as files:
            descriptors = _open_gpu(gpu_id, files) if gpu_id else []
            self._wire = self._wire or Wire(_connect(self.path, self._patience_s))
            with suppress(ConnectionError):  # a service that has hung up may have said why
                self._wire.send(request, descriptors)
        return self._wire.receive()

    def _hang_up(self) -> None:
        if self._wire:
            self._wire.connection.close()
        self._wire = None


def _open_gpu(gpu_id: str, files: ExitStack) -> list[int]:
    """Those of its device files that we can open. Whether that is enough is for the service to say."""
    from wattsmith.devices.access import access

    descriptors = []
    with suppress(OSError, WattsmithError):
        for path in access(gpu_id).files[: limits.MAX_DESCRIPTORS]:
            descriptors.append(os.open(path, os.O_RDWR))
            files.callback(os.close, descriptors[-1])
    return descriptors
