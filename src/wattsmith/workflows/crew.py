"""Which of the visible GPUs may be steered for a job, and by which knobs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from wattsmith.core.objective import Objective
from wattsmith.core.observation import Activity
from wattsmith.core.setting import Knob, Offer, Setting
from wattsmith.devices.base import Gpu, Status
from wattsmith.meter.gauge import Gauge

if TYPE_CHECKING:  # the job would wait while they load
    from wattsmith.core.prediction import Prediction
    from wattsmith.core.sweep import Point
    from wattsmith.models.bundled import Fitted

Owner = Callable[[int], bool | None]
"""Whether a process is the job's; None where that cannot be told, as inside a container."""

ALL_KNOBS = frozenset(Knob)
LOCKED_MEMORY = 0.95  # of the top clock. GeForce cards compute a little below it by themselves.


class Predictor(Protocol):
    """A trained model."""

    @property
    def gpu(self) -> str | None: ...

    def predict(self, row: "Point", /) -> "Prediction": ...


@dataclass(frozen=True)
class Rules:
    objective: Objective = Objective()
    knobs: frozenset[Knob] | None = None  # None for those that are safe
    slurm_locks: bool = False
    setting: Setting | None = None  # to hold, in place of the objective
    prior: 'Literal["bundled"] | Fitted | Predictor | None' = "bundled"  # what the governor starts from


@dataclass
class Member:
    """One visible GPU over one command."""

    gpu: Gpu
    gauge: Gauge
    found: Status  # before the job began
    lock_sign: str | None  # likewise
    needs_proof: bool = False  # the job was under way already, so who was there before it tells nothing
    barred: bool = False
    activity: Activity = Activity()
    steered: bool = False
    computed: bool = False  # known only of an APU
    shared: bool = False  # its energy is not the job's alone
    throttled_by: frozenset[str] = frozenset()

    @property
    def label(self) -> str:
        return self.gpu.identity.label

    @property
    def limit_w(self) -> float | None:
        return self.found.enforced_limit_w or self.found.power_limit_w


def barred(status: Status, proof: Owner | None = None) -> str | None:
    """Why a GPU, as it was found, may only be measured. `proof` is for a job that was under way by then."""
    if status.mig:
        return status.split or "is split by MIG, and its energy and settings are the whole card's"
    if proof:
        sole = all(map(proof, status.pids | status.drawing_pids))
        return None if sole else "is used by a process that is not provably the job's, whose energy is counted too"
    if status.pids:
        return "already computes for someone else, whose energy is counted too"
    return None


def held_from_outside(status: Status) -> str | None:
    asked_w, enforced_w = status.power_limit_w, status.enforced_limit_w
    if asked_w and enforced_w and abs(asked_w - enforced_w) >= 1:
        return f"is held to {enforced_w:g} W from outside, though its own limit is {asked_w:g} W"
    return None


def has_stranger(member: Member, status: Status, owner: Owner) -> bool:
    pids = status.pids | status.drawing_pids if member.needs_proof else status.pids
    return any(owner(pid) is False for pid in pids)


def is_the_jobs(member: Member, others: Sequence[Member], has_marks: bool) -> bool:
    """Whether the job has begun to work on a GPU. It need not use all that it can see."""
    if member.gauge.lost or member.activity.idle:
        return False
    if member.gpu.identity.only_measured:  # it lists no processes, so it is the job's only for want of another
        return all(other.gpu.identity.only_measured for other in others)
    status = member.gpu.status()
    if status.pids or status.lists_all or member.needs_proof:
        return bool(status.pids)
    # Some containers hide the list of processes, and then being busy must do.
    listed = status.drawing_pids or any(other.gpu.status().pids for other in others if not other.gauge.lost)
    return not listed and (member.activity.utilisation is not None or has_marks)


def safe_knobs(member: Member, offer: Offer, slurm_locks: bool) -> tuple[frozenset[Knob], str | None]:
    """A lock cannot be read back, so restoring ours would erase anybody else's. Returns the knobs, and any doubt."""
    if offer.core_mhz and slurm_locks:
        return frozenset({Knob.POWER}), "has its clocks set by Slurm (--gpu-freq)"
    if member.lock_sign:
        return frozenset({Knob.POWER}), f"{member.lock_sign}, so somebody may have locked it"
    if offer.mem_mhz and (member.activity.mem_mhz or 0) < LOCKED_MEMORY * offer.mem_mhz[0]:
        return ALL_KNOBS - {Knob.MEMORY}, None
    return ALL_KNOBS, None


def total_power_w(members: Sequence[Member]) -> float | None:
    powers = [member.gauge.recent_w for member in members if not member.gauge.asleep]
    known = [power for power in powers if power is not None and power > 0]
    return sum(known) if known and len(known) == len(powers) else None


def not_restored(label: str, why: str) -> str:
    return f"{label} is NOT restored: {why.rstrip('.')}. Its journal is kept; run `sudo wattsmith restore`."
