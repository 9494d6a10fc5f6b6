"""How many more requests would miss a target for a small rise in latency, by the server's own counts and no model."""

import math

from wattsmith.core.serving import Histogram, ServerCounts, Targets
from wattsmith.serving.params import MissParams
from wattsmith.serving.work import Work


class ObservedMisses:
    def __init__(self, targets: Targets, params: MissParams) -> None:
        self.requests = self.age_s = 0.0
        self._targets, self._params = targets, params
        self._totals = ServerCounts()
        self._running = 0.0  # summed over the requests
        self._most_running = self._full_s = 0.0
        self._has_queued = False

    def add(self, work: Work) -> None:
        interval = work.interval
        self._totals += ServerCounts(ttft=interval.counts.ttft, tpot=interval.counts.tpot)
        self.requests += interval.counts.requests or 0
        self._running += interval.running * (interval.counts.requests or 0)
        self.age_s += work.seconds
        if interval.running > self._most_running:
            self._most_running, self._full_s, self._has_queued = interval.running, 0.0, False
        if interval.running == self._most_running:
            self._full_s += work.seconds
            self._has_queued |= interval.waiting > 0

    @property
    def cluster(self) -> float:
        """How many requests miss together."""
        return 1 + self._params.cluster_growth * self._running / max(self.requests, 1)

    @property
    def edges(self) -> Targets:
        """Of the histograms, at or below the targets."""
        return Targets(
            *(histogram.edge_below(target) if target and histogram else None for target, histogram in self._pairs)
        )

    def over_edges(self) -> list[float]:
        return [
            histogram.over(edge)[0] if histogram and edge else 0.0
            for edge, (_, histogram) in zip(self.edges, self._pairs, strict=True)
        ]

    @property
    def _pairs(self) -> list[tuple[float | None, Histogram | None]]:
        return list(zip(self._targets, (self._totals.ttft, self._totals.tpot), strict=True))

    def densities(self) -> list[float]:
        """The share of the requests that lie at each target, for each unit of log latency."""
        return [_density(histogram, target) if target and histogram else 0.0 for target, histogram in self._pairs]

    def slot_density(self) -> float:
        """The same for a queue that may yet form. The most requests ever running may be all that the server admits."""
        if not self._targets.ttft_s:
            return 0.0
        full_share = self._full_s / max(self.age_s, 1e-9)
        if self._has_queued:
            return full_share
        # Clients that wait for each answer never form one, and the longer none forms, the likelier that is.
        chance = self._params.slot_limit_chance / max(self._most_running, 1)
        return chance * full_share / (1 + full_share * self.requests) ** 2


def _density(histogram: Histogram, target: float) -> float:
    """The share above a latency is taken to fall as a power of it, between the edges on either side."""
    low = max((edge for edge in histogram.edges if edge < target * 0.999), default=target / 2)
    high = min((edge for edge in histogram.edges if target * 1.001 < edge < math.inf), default=target * 2)
    over_low, (fewest, most) = histogram.over(low)[1], histogram.over(target)
    if not most:
        return 0.0
    exponent = math.log(over_low / max(histogram.over(high)[0], 0.1)) / math.log(high / low)
    over = most if fewest == most else over_low * (low / target) ** exponent
    return exponent * over / histogram.count
