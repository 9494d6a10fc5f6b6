"""What the nodes tell each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from wattsmith.core.objective import Objective
from wattsmith.core.observation import Activity, StepEvent
from wattsmith.core.setting import AS_FOUND, Setting, SupportedSettings
from wattsmith.meter.bill import DeviceUsage

LEADER = 0  # its node rank. The leader numbers the others as they connect.


class Channel(Protocol):
    """Carries messages in order, and never blocks. An empty one says that its sender has gone."""

    rank: int | None  # None until the leader has given this node one, or this node leads
    failure: str | None  # why nothing more will come
    hint: str | None  # what to say if nodes are missing. Anybody can cause one, so it decides nothing.

    def send(self, rank: int, message: bytes) -> None: ...

    def receive(self) -> list[tuple[int, bytes]]: ...


@dataclass(frozen=True)
class NodeProfile:
    """What seldom changes about a node."""

    host: str
    machine: str  # the same for wrappers that can see the same devices
    gpus: tuple[str, ...]  # the ids of those that it measures
    objective: Objective | None = None
    refusal: str | None = None  # why it will never steer
    leased: tuple[str, ...] = ()  # the GPUs that it has leased
    models: tuple[str, ...] = ()  # of those
    supported: SupportedSettings = SupportedSettings()  # by all of those
    refused: tuple[tuple[str, str], ...] = ()  # GPUs of the job that it could not lease, and why
    barred: bool = False  # it has no GPU left that it could yet lease
    job_nodes: int | None = None  # how many nodes torchrun has told its ranks of


@dataclass(frozen=True)
class StepCount:
    signal: str | None = None
    source: int = 0  # rises when the step events do not go on from the earlier ones
    independent: bool = False
    steps: float | None = None


@dataclass(frozen=True)
class Order:
    """From the leader: hold this setting, and report if the round is a new one."""

    round: int
    setting: Setting = AS_FOUND
    wants_steps: bool = False
    stop_reason: str | None = None  # why steering has stopped for good. Empty when the leader's command has ended.


@dataclass(frozen=True)
class Report:
    """A node's answer. Times are by its own clock."""

    round: int
    time_s: float
    profile: NodeProfile
    setting: Setting
    switched_s: float
    powers_w: Sequence[float | None]  # of `profile.gpus`, as means since its last report
    activities: Sequence[Activity]  # of `profile.leased`
    progress: StepCount
    step_events: Sequence[StepEvent]


@dataclass(frozen=True)
class NodeUsage:
    """What a node used, once its command has ended."""

    host: str
    machine: str
    duration_s: float
    exit_status: int
    progress: StepCount
    restored: bool
    devices: tuple[DeviceUsage, ...]
    notes: tuple[str, ...]
    output: str | None  # a digest of its --json path


@dataclass(frozen=True)
class Receipt:
    """From the leader: the node's usage is in the job's result."""

    host: str
    same_output: bool


Message = Order | Report | NodeUsage | Receipt
