"""The speed of a job that marks no steps, from what its GPU reports."""

from collections.abc import Sequence

from wattsmith.core.observation import Activity, Observation
from wattsmith.progress.counters import Throughput
from wattsmith.progress.hint import Saturation, Traffic, Waits, rough_traffic
from wattsmith.progress.lock import Clocks, Lock, Periods
from wattsmith.progress.reading import Reading
from wattsmith.progress.trace import Trace

MIN_STEADY_S, USUAL_STEADY_S = 0.6, 2.0  # the samples around each switch are lost, so laps are not kept short
MIN_SWING = 0.015


class Telemetry:
    """Over one phase."""

    def __init__(self, periods: Periods, now_s: float) -> None:
        self.swings = False  # whether the power did, in the last lap
        self.saturation = Saturation()
        self._trace, self._lap_from_s = Trace(), now_s
        self._trace.restart(now_s)
        self._lock = Lock(periods, self._trace)
        self._throughput, self._traffic, self._waits = Throughput(), Traffic(), Waits()
        self._unlike = 0.0

    @property
    def misled(self) -> bool:
        return self._lock.misled

    @property
    def locked(self) -> bool:
        return self._lock.tracker is not None

    @property
    def wants_counters(self) -> bool:
        return not self.locked and not self._throughput.useless

    @property
    def steady_s(self) -> float:
        """How much of this lap has been at one setting."""
        return self._trace.now_s - self._lap_from_s

    @property
    def needs_s(self) -> float:
        return self._lock.tracker.needs_s if self._lock.tracker else USUAL_STEADY_S

    def add(self, now: Observation, steady: bool) -> None:
        if not steady:
            self._trace.restart(now.time_s)
            self._lap_from_s = now.time_s
            self._lock.restart()
            self._throughput.read()
            return
        self._trace.add(now)
        if now.counters and now.counters.from_s >= self._trace.since_s:
            self._throughput.add(now.counters, now.gpus[0].core_mhz)
        if len(now.gpus) > 1:
            self._unlike += 0.1 * ((not _alike(now.gpus)) - self._unlike)

    def read(self, clocks: Clocks, paused: bool) -> list[Reading]:
        """End a lap. Returns its readings, the most trusted first."""
        seconds, channels = self.steady_s, self._trace.channels(self._lap_from_s)
        self._lap_from_s = self._trace.now_s
        power_w = channels[0].values
        self.swings = len(power_w) > 1 and bool(power_w.std() > MIN_SWING * power_w.mean())
        counted = self._throughput.read()
        unlike = self._unlike > 0.5  # one GPU cannot speak for others that do other work
        self.saturation.withdrawn |= unlike
        if seconds < MIN_STEADY_S or unlike:
            return []
        pace = self._lock.read(channels, clocks, paused)
        if paused:
            return [pace] if pace else []
        waits = self._waits.read(channels[1].values.tolist(), seconds)
        if clocks.memory:  # its activity is a share of another whole there
            return [pace] if pace else []
        busy = float(channels[1].values.mean()) if len(channels[1].values) else 1.0
        traffic = self._traffic.read(channels[2].values.tolist(), seconds, busy)
        if pace and (witness := traffic or rough_traffic(channels[2].values.tolist())):
            self._lock.cross_check(clocks.core, pace.value, witness)
        if len(channels[2].values) and busy > 0:
            self.saturation.add(float(channels[2].values.mean()) / busy, seconds, clocks.core)
        return [reading for reading in (pace, counted, traffic, waits) if reading]


def _alike(gpus: Sequence[Activity]) -> bool:
    busy = [gpu.utilisation or 0 for gpu in gpus]
    traffic = [gpu.mem_utilisation or 0 for gpu in gpus]
    return max(busy) - min(busy) < 0.25 and max(traffic) < 1.4 * min(traffic) + 0.03
