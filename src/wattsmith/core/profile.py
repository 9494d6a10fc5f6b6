"""What has been learnt of one phase of a job. It names no job and no GPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


class ProfileKnot(NamedTuple):
    """A point on a curve. All are logarithms of a ratio to the settings as found."""

    log_ratio: float  # how far the core clock, or the power limit, is turned down
    log_mem_ratio: float
    value: float
    std: float


@dataclass(frozen=True)
class PhaseProfile:
    by_limit: bool
    fingerprint: Mapping[str, float]  # by which the phase is recognised: the logarithm of each signal, as found
    noises: Mapping[str, float]  # the standard deviation of each signal
    time: tuple[ProfileKnot, ...]
    power: tuple[ProfileKnot, ...]
    responses: tuple[tuple[float, float], ...]  # power limits in watts, and the log clock ratio that each gave
