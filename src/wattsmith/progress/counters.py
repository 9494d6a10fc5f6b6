"""Activity counters as the measure of a job's speed."""

import math

from wattsmith.core.observation import Counters
from wattsmith.progress.signals import ProgressSignal, SignalReading

MIN_ACTIVITY = 0.03  # below it, what the GPU does by itself weighs too much
MIN_COUNTED_S = 0.4


class CounterReader:
    """The same work moves the same bytes and issues the same instructions, however fast it goes."""

    def __init__(self) -> None:
        self.useless = False
        self._by_dram: bool | None = None
        self._seconds = self._dram = self._pipes = self._cycles = 0.0

    def add(self, counted: Counters, core_mhz: int | None) -> None:
        seconds = counted.to_s - counted.from_s
        missing = counted.dram is None if self._by_dram else counted.pipes is None or not core_mhz
        if self._by_dram is not None and missing:
            return
        self._seconds += seconds
        self._dram += seconds * (counted.dram or 0)
        self._pipes += seconds * (counted.pipes or 0)
        self._cycles += seconds * (counted.pipes or 0) * (core_mhz or 0)  # a pipe's activity is a share of cycles

    def read(self) -> SignalReading | None:
        """What has been added since the last call."""
        seconds, dram, pipes, cycles = self._seconds, self._dram, self._pipes, self._cycles
        self._seconds = self._dram = self._pipes = self._cycles = 0.0
        if seconds < MIN_COUNTED_S:
            return None
        if self._by_dram is None:
            if dram < MIN_ACTIVITY * seconds and (pipes < MIN_ACTIVITY * seconds or not cycles):
                self.useless = True
                return None
            self._by_dram = dram >= MIN_ACTIVITY * seconds
        work = dram if self._by_dram else cycles
        return SignalReading(ProgressSignal.COUNTERS, math.log(seconds / work), seconds) if work > 0 else None
