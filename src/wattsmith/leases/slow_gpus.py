"""Notice a GPU that somebody, or a run that was killed, has left slower than it is by itself."""

from typing import NamedTuple

from wattsmith.leases.gpu_state import GpuState


class Slowed(NamedTuple):
    finding: str
    remedy: str


LEFT_CHANGED = Slowed(
    "has settings that Wattsmith changed",
    "Unless a `wattsmith run` is steering it now, run `sudo wattsmith restore` (with a service, without sudo).",
)


def locked(gpu: GpuState) -> Slowed | None:
    if sign := gpu.signs.sign:
        remedy = f"`run` then uses only its power limit. If nobody meant that, run `sudo nvidia-smi -rgc -i {gpu.id}`."
        return Slowed(f"{sign}, so somebody may have locked it", remedy)
    return None


def limited(gpu: GpuState) -> Slowed | None:
    limit_w, default_w = gpu.found.power_limit_w, gpu.found.default_limit_w
    if limit_w and default_w and limit_w < default_w - 1:
        remedy = f"If nobody meant that, set it back to {default_w:g} W with the vendor's tool, as root."
        return Slowed(f"has a power limit of {limit_w:g} W, below its default of {default_w:g} W", remedy)
    return None


def slowed_in_use(gpu: GpuState) -> Slowed | None:
    """What has held the job back."""
    if gpu.computed and gpu.signs.capped:
        return locked(gpu)
    return limited(gpu) if gpu.computed and "power limit" in gpu.throttled_by else None
