"""A phase's profile as the cache stores it, in format 1. It loads msgspec, so import it on use."""

from typing import Annotated

from msgspec import Meta, Struct

from wattsmith.core.profile import PhaseProfile, ProfileKnot
from wattsmith.store.schema import convert

_Ratio = Annotated[float, Meta(ge=0, le=2)]
_Size = Annotated[float, Meta(ge=0, le=5)]
_Knot = tuple[_Ratio, _Ratio, Annotated[float, Meta(ge=-5, le=5)], _Size]
_Knots = Annotated[list[_Knot], Meta(min_length=1, max_length=200)]


class _Stored(Struct):
    by_limit: bool
    looks: dict[str, Annotated[float, Meta(ge=-50, le=50)]]
    noises: dict[str, Annotated[float, Meta(ge=1e-6, le=50)]]
    time: _Knots
    power: _Knots
    responses: tuple[tuple[Annotated[float, Meta(ge=1, le=1e5)], _Size], ...]


def parse(phase: object) -> PhaseProfile:
    stored = convert(phase, _Stored, "a profile", "")
    time, power = (tuple(ProfileKnot(*knot) for knot in knots) for knots in (stored.time, stored.power))
    return PhaseProfile(stored.by_limit, stored.looks, stored.noises, time, power, stored.responses)
