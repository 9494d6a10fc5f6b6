"""What the nodes tell each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from wattsmith.core.measurement import Measurement
from wattsmith.core.objective import Objective
from wattsmith.core.observation import Activity, StepEvent
from wattsmith.core.setting import AS_FOUND, Setting, SupportedSettings
from wattsmith.devices.base import Identity

LEADER = 0


class Post(Protocol):
    """Carries messages in order, and never blocks. An empty one says that its sender has gone."""

    seat: int | None  # None until the leader has given one, or this node leads
    failure: str | None  # why nothing more will come
    hint: str | None  # what to say if nodes are missing. A stranger can cause one, so it decides nothing.

    def send(self, seat: int, message: bytes) -> None: ...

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
    models: tuple[str, ...] = ()  # theirs
    supported: SupportedSettings = SupportedSettings()  # likewise
    held: tuple[tuple[str, str], ...] = ()  # GPUs of the job that it could not lease, and why
    barred: bool = False  # it has no GPU left that it could yet lease
    job_nodes: int | None = None  # how many nodes torchrun has told its ranks of


@dataclass(frozen=True)
class StepCount:
    signal: str | None = None
    source: int = 0  # rises when the marks do not go on from the earlier ones
    independent: bool = False
    steps: float | None = None


@dataclass(frozen=True)
class Call:
    """From the leader: hold this setting, and report if the round is a new one."""

    round: int
    setting: Setting = AS_FOUND
    wants_steps: bool = False
    verdict: str | None = None  # why the job will not be steered again. Empty when the leader's command has ended.


@dataclass(frozen=True)
class Report:
    """A node's answer. Times are by its own clock."""

    round: int
    time_s: float
    profile: NodeProfile
    setting: Setting
    switched_s: float
    powers_w: Sequence[float | None]  # of `profile.gpus`, as means since its last report
    activities: Sequence[Activity]  # of `profile.crew`
    progress: StepCount
    step_events: Sequence[StepEvent]


@dataclass(frozen=True)
class DeviceUsage:
    identity: Identity
    measurement: Measurement
    counted: bool = True
    shared: bool = False
    steered: bool = False
    power_limit_w: float | None = None
    enforced_limit_w: float | None = None
    throttled_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class NodeUsage:
    """A node's share of the result, once its command has ended."""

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
    """From the leader: the part is in the job's result."""

    host: str
    same_output: bool


Message = Call | Report | NodeUsage | Receipt
