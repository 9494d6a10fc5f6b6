"""What has been learnt of one phase of a job. It names no job and no GPU."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Knot:
    """A point on a curve. All are logarithms of a ratio to the settings as found."""

    depth: float  # how far the core clock, or the power limit, is turned down
    mem_depth: float
    value: float
    sd: float


@dataclass(frozen=True)
class Lesson:
    by_limit: bool
    looks: Mapping[str, float]  # by which the phase is known again: the logarithm of each sign, as found
    noises: Mapping[str, float]  # the scatter of each sign
    time: tuple[Knot, ...]
    power: tuple[Knot, ...]
    responses: tuple[tuple[float, float], ...]  # power limits in watts, and how far each turned the clock down
