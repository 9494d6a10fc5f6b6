"""Keep gauges current in the background while anybody in this process is measuring."""

import os
import random
import threading
from collections.abc import Callable, Sequence
from time import monotonic

from wattsmith.core.measurement import Measurement
from wattsmith.devices.base import Identity, Sensors
from wattsmith.meter.gauge import PAUSES_S, Gauge, Totals
from wattsmith.meter.thread import SamplingThread

Start = tuple[float, list[tuple[Gauge, Totals]]]


class Sampler:
    """Windows may nest and overlap. They share one thread, which runs only while one is open."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._gauges: list[Gauge] = []
        self._open = 0
        self._thread: SamplingThread | None = None
        self._jitter = random.Random(0)  # never the job's own generator

    def open(self, find_sensors: Callable[[], Sequence[Sensors]]) -> Start:
        with self._lock:
            if not self._open:
                self._gauges = [Gauge(sensors) for sensors in find_sensors()]
                self._thread = SamplingThread(self._tick, self._jitter.choice(PAUSES_S))
                self._thread.start()
            self._open += 1
            return self._sample(self._gauges), [(gauge, gauge.totals()) for gauge in self._gauges]

    def close(self, start: Start) -> tuple[float, list[tuple[Identity, Measurement]]]:
        """The window's duration, and each device's measurement."""
        began_s, starts = start
        with self._lock:
            duration_s = self._sample([gauge for gauge, _ in starts]) - began_s
            self._open = max(self._open - 1, 0)
            if self._thread and not self._open:
                self._thread.stop()
            return duration_s, [(gauge.sensors.identity, gauge.since(totals)) for gauge, totals in starts]

    @staticmethod
    def _sample(gauges: Sequence[Gauge]) -> float:
        now_s = monotonic()
        for gauge in gauges:
            gauge.sample(now_s, monotonic)
        return now_s

    def _tick(self) -> float:
        with self._lock:
            self._sample(self._gauges)
        return self._jitter.choice(PAUSES_S)
