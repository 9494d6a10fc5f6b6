"""Follow the GPUs from one observation to the next: the setting in force, their work and their energy."""

import math
from statistics import fmean
from typing import NamedTuple

import numpy as np

from wattsmith.core.keepalive import KEEPALIVE_TIMEOUT_S
from wattsmith.core.observation import Observation
from wattsmith.governor.knots import Array
from wattsmith.governor.params import DEFAULTS as BATCH_DEFAULTS
from wattsmith.governor.switching import SwitchTimer
from wattsmith.serving.candidates import Candidates
from wattsmith.serving.history import Mode, SettingHistory
from wattsmith.serving.params import TrafficParams
from wattsmith.serving.traffic import Mean

TIMED_SWITCHES, MAX_WATCHED = 3, 30  # switches are watched closely until so many have been timed, or so many made
GAPS = 10  # the idle spells over which their length is averaged


class EnergyReading(NamedTuple):
    energy_j: float  # NaN if some of it is not known
    idle_s: Array  # by candidate
    busy_s: Array
    edges: int  # how often work began or ended


class Recorder:
    def __init__(self, candidates: Candidates, rng: np.random.Generator, params: TrafficParams) -> None:
        self.history = SettingHistory(len(candidates))
        self.timer = SwitchTimer(BATCH_DEFAULTS.switch)
        self.current = self._before = 0
        self.mode = self._mode_before = Mode.BUSY
        self.running = 0.0  # requests, at the last scrape
        self.busy_s = 0.0  # in all
        self.lag_s = params.min_lag_s  # the longest that a switch has been seen to take
        self._candidates, self._rng, self._params = candidates, rng, params
        self._last: Observation | None = None
        self._gap_s = Mean(GAPS)
        self._idle_since_s: float | None = None
        self._energy_j = self._energy_from_s = 0.0
        self._edges = self._switches = 0

    @property
    def timing_switch(self) -> bool:
        """Whether the next observation is wanted soon."""
        return self.timer.pending and len(self.timer.lags_s) < TIMED_SWITCHES and self._switches < MAX_WATCHED

    def gap_s(self, now_s: float) -> float:
        """How long an idle spell is expected to last. A long one is likely to go on."""
        idle_s = 0.0 if self._idle_since_s is None else now_s - self._idle_since_s
        return max(self._gap_s.value, idle_s, self._params.reaction_s)

    def switch(self, now_s: float, candidate: int, mode: Mode) -> None:
        if candidate != self.current:
            self.timer.begin(now_s, self._candidates.settings[self.current], self._candidates.settings[candidate])
            self._before, self._mode_before, self.current = self.current, self.mode, candidate
            self._switches += 1
        self.mode = mode

    def add(self, now: Observation) -> None:
        self.timer.observe(now)
        last, self._last = self._last, now
        if last is None:
            self._energy_from_s = now.time_s
            return
        busy = fmean(1.0 if gpu.utilisation is None else gpu.utilisation for gpu in (*last.gpus, *now.gpus))
        self.lag_s = max([self.lag_s, *(self._params.min_lag_s + lag_s for lag_s in self.timer.lags_s)])
        held_s = min(max(self.timer.written_s + self.lag_s, last.time_s), now.time_s)
        lapsed_s = min(last.time_s + KEEPALIVE_TIMEOUT_S, now.time_s)  # were we stopped, the keeper restored them then
        self.history.add(last.time_s, held_s, self._before, busy, self._mode_before, self.running)
        self.history.add(held_s, lapsed_s, self.current, busy, self.mode, self.running)
        self.history.add(max(held_s, lapsed_s), now.time_s, 0, busy, Mode.HELD, self.running)
        self.history.trim(now.time_s - self._params.span_s[1])
        self.busy_s += busy * (now.time_s - last.time_s)
        self._energy_j += (now.power_w or math.nan) * (now.time_s - last.time_s)
        if last.idle != now.idle:
            self._edges += 1
            if now.idle:
                self._idle_since_s = now.time_s
            else:
                self._woke(last.time_s, now.time_s)

    def _woke(self, from_s: float, to_s: float) -> None:
        self.history.woke_s.append(self._rng.uniform(from_s, to_s) - self._params.min_lag_s)
        if self._idle_since_s is not None:
            self._gap_s.add(to_s - self._idle_since_s, 1)
        self._idle_since_s = None

    def take_energy(self, now_s: float) -> EnergyReading:
        """Since the last call."""
        reading = EnergyReading(self._energy_j, *self.history.seconds(self._energy_from_s, now_s), self._edges)
        self._energy_j, self._energy_from_s, self._edges = 0.0, now_s, 0
        return reading
