"""Notice a GPU that somebody, or a run that was killed, has left slower than it is by itself."""

from typing import NamedTuple

from wattsmith.leases.gpu_state import Member


class Slowed(NamedTuple):
    finding: str
    remedy: str


LEFT_CHANGED = Slowed(
    "has settings that Wattsmith changed",
    "Unless a `wattsmith run` is steering it now, run `sudo wattsmith restore` (with a service, without sudo).",
)


def locked(member: Member) -> Slowed | None:
    if sign := member.signs.sign:
        remedy = (
            f"`run` then uses only its power limit. If nobody meant that, run `sudo nvidia-smi -rgc -i {member.id}`."
        )
        return Slowed(f"{sign}, so somebody may have locked it", remedy)
    return None


def limited(member: Member) -> Slowed | None:
    limit_w, default_w = member.found.power_limit_w, member.found.default_limit_w
    if limit_w and default_w and limit_w < default_w - 1:
        remedy = f"If nobody meant that, set it back to {default_w:g} W with the vendor's tool, as root."
        return Slowed(f"has a power limit of {limit_w:g} W, below its default of {default_w:g} W", remedy)
    return None


def slowed_in_use(member: Member) -> Slowed | None:
    """What has held the job back."""
    if member.computed and member.signs.capped:
        return locked(member)
    return limited(member) if member.computed and "power limit" in member.throttled_by else None
