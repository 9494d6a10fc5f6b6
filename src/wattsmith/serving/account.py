"""A server's running totals, and the estimates that they add up to."""

import math
from dataclasses import dataclass, replace

from wattsmith.governor.account import Z90, Estimate, Uncertain


@dataclass(frozen=True)
class ServerAccount:
    latency_s: float = 0.0  # summed over the requests, as they had it
    added_s: Uncertain = Uncertain()  # the part of that which steering has added
    requests: float = 0.0
    caused: Uncertain = Uncertain()  # requests that missed a target through it
    avoided_j: Uncertain = Uncertain()
    busy_s: float = 0.0
    metered_busy_s: float = 0.0  # the part of that for which there were metrics

    def __add__(self, other: "ServerAccount") -> "ServerAccount":
        return replace(self, **{name: value + getattr(other, name) for name, value in vars(self).items()})

    def latency_rise(self) -> Estimate:
        return self._share(self.added_s, self.latency_s - self.added_s.mean)

    def added_misses(self) -> Estimate:
        return self._share(self.caused, self.requests)

    def _share(self, part: Uncertain, whole: float) -> Estimate:
        """Work without metrics was done as found, and adds to the whole: from a third to three times as much."""
        half_width = Z90 * math.sqrt(part.variance)
        unmetered = max(self.busy_s / max(self.metered_busy_s, 1e-9) - 1, 0)
        ends = ((part.mean, 1), (max(part.mean - half_width, 0), 3), (part.mean + half_width, 1 / 3))
        return Estimate(*(float(value / max(whole * (1 + factor * unmetered), 1e-9)) for value, factor in ends))
