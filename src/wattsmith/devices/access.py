"""What the service must know of a GPU before it lets somebody steer it: its device files, and who uses it."""

from pathlib import Path
from typing import NamedTuple, Protocol

import pynvml

from wattsmith.core.errors import Busy, Unavailable
from wattsmith.devices import amd_card, intel, jetson, kfd, nvml, sysfs
from wattsmith.devices.amd import nodes_of, partitioned
from wattsmith.devices.amd_knobs import AmdKnobs
from wattsmith.devices.base import Knobs
from wattsmith.devices.nvml_calls import ask
from wattsmith.devices.nvml_knobs import NvmlKnobs

UNSEEN = "it cannot be seen from here"
SPLIT = "it is split into parts, and its settings are the whole card's"


class Processes(NamedTuple):
    computing: frozenset[int]
    drawing: frozenset[int] = frozenset()


class Access(Protocol):
    @property
    def files(self) -> list[Path]:
        """Whoever may open all of these has been given the GPU."""

    def processes(self) -> Processes | None:
        """None where the driver does not say, which is not the same as that there are none."""

    def knobs(self) -> Knobs: ...


def has_knobs(gpu_id: str) -> bool:
    return gpu_id.partition("-")[0] not in (intel.ID_PREFIX, jetson.ID_PREFIX)


def access(gpu_id: str) -> Access:
    return _Amd(gpu_id) if gpu_id.partition("-")[0] == amd_card.ID_PREFIX else _Nvidia(gpu_id)


class _Nvidia:
    def __init__(self, uuid: str) -> None:
        nvml.start()
        self._uuid, self._handle = uuid, ask(pynvml.nvmlDeviceGetHandleByUUID, uuid)
        # A second spelling of its id would be a second lease, which takes the first one's settings for those found.
        if self._handle is None or ask(pynvml.nvmlDeviceGetUUID, self._handle) != uuid:
            raise Unavailable(UNSEEN)
        mig = ask(pynvml.nvmlDeviceGetMigMode, self._handle)
        if uuid.startswith("MIG-") or (mig and mig[0] == pynvml.NVML_DEVICE_MIG_ENABLE):
            raise Busy(SPLIT)

    @property
    def files(self) -> list[Path]:
        minor = ask(pynvml.nvmlDeviceGetMinorNumber, self._handle)  # not its index, nor CUDA's
        return [] if minor is None else [sysfs.dev() / f"nvidia{minor}"]

    def processes(self) -> Processes | None:
        computing = ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._handle)
        drawing = nvml.memory_by_pid(ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, self._handle))
        if computing is None:
            return None
        # A desktop's processes may be listed as computing too.
        return Processes(
            frozenset(process.pid for process in computing) - nvml.desktop_pids(drawing), frozenset(drawing)
        )

    def knobs(self) -> Knobs:
        return NvmlKnobs(self._uuid)


class _Amd:
    def __init__(self, gpu_id: str) -> None:
        card = next((card for card in amd_card.cards() if card.id == gpu_id), None)
        if card is None:
            raise Unavailable(UNSEEN)
        if partitioned(card.first):
            raise Busy(SPLIT)
        self._card = card
        self._nodes = {node.gpu_id for node in nodes_of(card, kfd.topology())}

    @property
    def files(self) -> list[Path]:
        return [file for die in self._card.dies for file in die.render_nodes]

    def processes(self) -> Processes | None:
        return Processes(kfd.pids(self._nodes)) if self._nodes and kfd.lists_processes() else None

    def knobs(self) -> Knobs:
        return AmdKnobs(self._card.id)
