"""Signs of how fast a job is going."""

from dataclasses import dataclass
from enum import StrEnum


class Sign(StrEnum):
    """The most trusted first. The first two measure speed, and the others only hint at it."""

    PACE = "pace"  # the time of a step, from marks or from the period
    COUNTERS = "counters"  # the GPU's activity counters
    TRAFFIC = "traffic"  # memory utilisation
    WAITS = "waits"  # the share of time that the GPU waits for its host


@dataclass(frozen=True)
class Reading:
    """One lap's worth of one sign."""

    sign: str
    value: float  # a logarithm, which rises as the job slows
    amount: float  # how many units of evidence that is: steps or seconds
    doubt: float = 0.0  # variance beyond the job's own scatter
    jump: float = 0.0  # how far the sign's level may have shifted just before
