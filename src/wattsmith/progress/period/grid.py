"""One window of a trace, with its channels side by side on an even grid."""

from dataclasses import dataclass

import numpy as np

from wattsmith.progress.period.series import Floats, Series, average, refresh_s

POWER, BUSY, MEMORY = range(3)
MAX_CELLS = 8192
MIN_READINGS = 3.0  # in a period; at two, a cycle cannot be told from its own aliases
MIN_COARSE_CELLS = 16  # averaging lets through at most 1/15 of a fast cycle as an alias this slow
UTILISATION_REFRESH_S = 0.2
MAX_PARTIAL = 0.72  # of the utilisation readings: an alias four readings long leaves three of them part idle

# Swings this small are the sensor's own: regulator ripple, and utilisation toggling by a whole percent or two.
POWER_RIPPLE, POWER_RIPPLE_W, UTILISATION_RIPPLE = 0.01, 1.0, 0.025


@dataclass(frozen=True)
class SampleGrid:
    """Lengths are in cells. Power is the first row, and channels that are absent or constant have none."""

    start_s: float
    cell_s: float
    rows: Floats
    kinds: list[int]
    refresh: Floats
    ripple: Floats  # the largest swing that means nothing
    floor: Floats  # the variance that means nothing
    shortest: float  # the shortest period that this grid can show
    idle: float  # the GPU's share of idle time
    waiting: float  # the share of utilisation readings in which it was ever idle
    partial: float  # and in which it was both idle and busy
    busy_refresh: float
    busy_window: float  # the least time that a utilisation reading covers

    @property
    def cells(self) -> int:
        return int(self.rows.shape[1])

    def waits_once(self, period: float) -> bool:
        """Whether the GPU waits on the host once in each period. Readings that join up cannot miss a wait."""
        if self.partial > MAX_PARTIAL or self.waiting > 0.9 or not 0 < self.busy_refresh < 1.5 * self.busy_window:
            return False
        # A wait touches one reading more than it fills.
        return 0.7 < (self.waiting - self.idle) * period / self.busy_window < 1.4


def lay_out(channels: list[Series | None], from_s: float, to_s: float) -> SampleGrid | None:
    """`channels` holds power, utilisation and memory utilisation. None if there is too little to go on."""
    parts = {kind: series.between(from_s, to_s) for kind, series in enumerate(channels) if series is not None}
    parts = {kind: part for kind, part in parts.items() if len(part.values) > 3 and part.time_s[-1] > part.time_s[0]}
    if POWER not in parts:
        return None
    from_s, to_s = float(parts[POWER].time_s[0]), float(parts[POWER].time_s[-1])
    refreshes_s = {kind: refresh_s(part, 0 if kind == POWER else UTILISATION_REFRESH_S) for kind, part in parts.items()}
    if MEMORY in parts and BUSY in parts:  # they come from one query, and either may change too seldom to tell
        refreshes_s[BUSY] = refreshes_s[MEMORY] = min(refreshes_s[BUSY], refreshes_s[MEMORY])
    kinds = [kind for kind, part in parts.items() if kind == POWER or np.ptp(part.values) > UTILISATION_RIPPLE]
    finest_s = min(refreshes_s[kind] for kind in kinds)
    cell_s = max(finest_s / 2, (to_s - from_s) / MAX_CELLS)
    at_s = from_s + cell_s * np.arange(int((to_s - from_s) / cell_s) + 1)
    rows = np.array([average(parts[kind], at_s, max(cell_s, refreshes_s[kind])) for kind in kinds])
    if not np.abs(rows).max() < 1e12:  # no reading is this large, and its powers would overflow
        return None
    ripple = np.full(len(kinds), UTILISATION_RIPPLE)
    ripple[0] = max(POWER_RIPPLE * rows[0].mean(), POWER_RIPPLE_W)
    floor, shortest = (ripple / 20) ** 2, MIN_READINGS * finest_s / cell_s
    if cell_s > finest_s:
        lost = np.array([_lost_variance(parts[kind], at_s, row) for kind, row in zip(kinds, rows, strict=True)])
        floor, shortest = floor + lost / 100, MIN_COARSE_CELLS
    busy = parts[BUSY].values[:: 1 + len(parts[BUSY].values) // 50_000] if BUSY in parts else np.ones(1)
    return SampleGrid(
        start_s=from_s,
        cell_s=cell_s,
        rows=rows,
        kinds=kinds,
        refresh=np.array([refreshes_s[kind] for kind in kinds]) / cell_s,
        ripple=ripple,
        floor=floor,
        shortest=shortest,
        idle=float(1 - busy.mean()),
        waiting=float(np.mean(busy < 0.995)),
        partial=float(np.mean((busy > 0.015) & (busy < 0.965))),  # a few percent go between kernels
        busy_window=min(refreshes_s.get(BUSY, 0.0), UTILISATION_REFRESH_S) / cell_s,
        busy_refresh=refreshes_s.get(BUSY, 0.0) / cell_s,
    )


def _lost_variance(series: Series, at_s: Floats, row: Floats) -> float:
    some = np.random.default_rng(0).integers(len(series.values), size=1000)  # even steps could alias with the load
    return float(np.var(series.values[some] - np.interp(series.time_s[some], at_s, row)))
