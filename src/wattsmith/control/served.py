"""The totals of the requests that a job has served."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wattsmith.core.observation import Demand
from wattsmith.core.serving import ServerCounts, Targets

if TYPE_CHECKING:  # the job would wait while they load
    from wattsmith.governor.account import Estimate
    from wattsmith.results.base import Interval
    from wattsmith.results.serving import Serving


class Served:
    def __init__(self) -> None:
        self._engine: str | None = None
        self._counts = ServerCounts()
        self._unmetered_j: float | None = 0.0  # since the last scrape
        self._metered_j = self._metered_tokens = 0.0  # over the intervals of which both are known

    def add_energy(self, energy_j: float | None) -> None:
        self._unmetered_j = None if energy_j is None or self._unmetered_j is None else self._unmetered_j + energy_j

    def add(self, demand: Demand) -> None:
        if not demand.intervals:
            return
        self._engine = demand.engine
        counts = sum((interval.counts for interval in demand.intervals), ServerCounts())
        self._counts += counts
        if self._unmetered_j is not None and all(interval.from_s is not None for interval in demand.intervals):
            self._metered_j += self._unmetered_j
            self._metered_tokens += counts.output_tokens or 0
        self._unmetered_j = 0.0

    def record(self, targets: Targets, added_misses: Estimate | None) -> Serving | None:
        if self._engine is None:
            return None
        from wattsmith.results.serving import Serving

        counts, missed = self._counts, self._missed_pct(targets)
        added = added_misses if missed else None
        return Serving(
            engine=self._engine,
            requests=_whole(counts.requests),
            prompt_tokens=_whole(counts.prompt_tokens),
            output_tokens=_whole(counts.output_tokens),
            energy_per_token_j=_ratio(self._metered_j or None, self._metered_tokens),
            mean_latency_s=_ratio(counts.latency_s, counts.requests),
            mean_ttft_s=counts.ttft.mean if counts.ttft else None,
            mean_tpot_s=_ratio(counts.decode_s, counts.decode_tokens),
            max_ttft_s=targets.ttft_s,
            max_tpot_s=targets.tpot_s,
            missed_pct=sum(missed) / 2 if missed else None,
            missed_interval_pct=missed,
            added_missed_pct=100 * added.value if added else None,
            added_missed_interval_pct=(100 * added.low, 100 * added.high) if added else None,
        )

    def _missed_pct(self, targets: Targets) -> Interval | None:
        """Nothing says how many requests missed both targets, or where in its bucket a sample lay."""
        lows, highs = [], []
        for target, histogram in zip(targets, (self._counts.ttft, self._counts.tpot), strict=True):
            if target:
                if not (histogram and histogram.count):
                    return None
                fewest, most = histogram.over(target)
                lows.append(100 * fewest / histogram.count)
                highs.append(100 * most / histogram.count)
        return (max(lows), min(sum(highs), 100.0)) if lows else None


def _whole(count: float | None) -> int | None:
    return None if count is None else round(count)


def _ratio(total: float | None, count: float | None) -> float | None:
    return total / count if total is not None and count else None
