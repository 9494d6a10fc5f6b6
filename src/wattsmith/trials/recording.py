"""Sample GPUs over one trial, on a thread of its own. Whatever does the work runs meanwhile."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic, sleep

from wattsmith.core.errors import DeviceLost
from wattsmith.core.observation import Activity, Sample
from wattsmith.devices.base import Profile, Status
from wattsmith.leases.gpu_state import GpuState
from wattsmith.meter.gauge import Totals
from wattsmith.meter.thread import NO_ANSWER, SamplingThread

PAUSES_S = (0.08, 0.18)  # uneven, so that a sensor's lag averages out
SLOWLY_EVERY_S = 0.5
MAX_PAUSE_S = 3.0  # past this we were stopped, and the work perhaps with us
MIN_REST_S, MAX_REST_S = 0.25, 1.5  # utilisation is a mean over up to a second


@dataclass
class Track:
    """What one GPU showed."""

    gpu: GpuState
    totals: list[Totals] = field(default_factory=list)
    activities: list[tuple[float, Activity]] = field(default_factory=list)
    utilisation: list[Sample] = field(default_factory=list)  # as the driver stamped it
    profiles: list[Profile] = field(default_factory=list)
    status: Status = Status()
    resting: float = 0.0  # the utilisation of a display

    def at_work(self, activity: Activity) -> bool:
        return activity.utilisation is None or activity.utilisation > self.resting + 0.005


class Recording:
    """A context manager. `each_tick` is called after every sample, and any error from it is raised on exit."""

    def __init__(self, gpus: Sequence[GpuState], each_tick: Callable[["Recording"], None], rests: bool = True) -> None:
        self._rests = rests
        self.tracks = [Track(gpu) for gpu in gpus]
        self.began_s = self.ended_s = self.now_s = monotonic()
        self.paused = False
        self._each_tick = each_tick
        self._slowly_s = 0.0
        self._jitter = random.Random()
        self._thread = SamplingThread(self._tick, self._jitter.uniform(*PAUSES_S))

    def __enter__(self) -> "Recording":
        self._sample()
        for track in self.tracks:
            if track.status.drawing_pids and track.activities:
                track.resting = min((track.activities[0][1].utilisation or 0) + 0.02, 0.5)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.ended_s = monotonic()
        self._thread.stop()
        if not self._thread.join():
            raise DeviceLost(f"the driver {NO_ANSWER}")
        if self._thread.fault:
            raise self._thread.fault
        if not self._rests:
            self._sample()
            return
        # The sensors lag, and the next trial must not see this one's end.
        while (rested_s := self.now_s - self.ended_s) < MIN_REST_S or (rested_s < MAX_REST_S and self._busy):
            sleep(MIN_REST_S / 2)
            self._slowly_s = 0.0
            self._sample()

    @property
    def _busy(self) -> bool:
        return any((track.gpu.activity.utilisation or 0) > track.resting + 0.005 for track in self.tracks)

    def _tick(self) -> float:
        self._sample()
        self._each_tick(self)
        return self._jitter.uniform(*PAUSES_S)

    def _sample(self) -> None:
        before_s, self.now_s = self.now_s, monotonic()
        self.paused |= self.now_s - before_s > MAX_PAUSE_S
        slowly = self.now_s >= self._slowly_s
        if slowly:
            self._slowly_s = self.now_s + SLOWLY_EVERY_S
        for track in self.tracks:
            gpu = track.gpu
            gpu.gauge.sample(monotonic(), monotonic)
            track.totals.append(gpu.gauge.totals())
            gpu.observe()
            with suppress(DeviceLost):  # its gauge reports that
                if not gpu.gauge.lost:
                    track.activities.append((self.now_s, gpu.activity))
                if slowly:
                    track.utilisation += gpu.device.history().utilisation
                    track.profiles += filter(None, [gpu.device.profile()])
                    track.status = gpu.status()
                    gpu.throttled_by |= set(track.status.throttled_by)
