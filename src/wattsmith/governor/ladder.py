"""The settings worth trying, and what each does to the clocks that the GPUs achieve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wattsmith.core.observation import Observation
from wattsmith.core.setting import AS_FOUND, Setting, SupportedSettings
from wattsmith.governor import grid
from wattsmith.governor.found_clock import FoundClock
from wattsmith.governor.grid import Array
from wattsmith.governor.priors import limit_bite

DEEPEST = 0.95
DEEPEST_MEMORY = 0.8  # lower memory clocks are idle states
MEMORY_LEVELS = 5
LIMIT_STRIDE = 0.14  # how far below the known a power limit is tried: clocks can collapse under a low one
PEAK_OVER_MEAN = 0.15  # a limit this far above the mean power already trims its peaks
MIN_RESPONSE = 0.15  # a limit that cuts power is taken to cut the clock by this much of it, whatever the clock shows


@dataclass(frozen=True)
class Position:
    """Where the GPUs are in fact."""

    clock_depth: float  # of the achieved core clock, on the GPU that is slowed most
    knob_depth: float  # of whichever knob sets the power
    level: int  # of the memory clock

    def apart_from(self, other: "Position") -> bool:
        return self.level != other.level or abs(self.clock_depth - other.clock_depth) > 0.003


TOP = Position(0.0, 0.0, 0)


@dataclass(frozen=True)
class Rungs:
    """The settings within reach, the first of them as found, and where each is expected to put the GPUs."""

    by_limit: bool
    values: list[float | None]
    memory: list[int | None]
    clock_depths: Array
    mem_depths: Array
    knob_depths: Array
    time_rows: Array
    power_rows: Array

    def setting(self, rung: int) -> Setting:
        level, at = divmod(rung, len(self.values))
        value, mem_mhz = self.values[at], self.memory[level]
        return Setting(None, mem_mhz, value) if self.by_limit else Setting(round(value) if value else None, mem_mhz)

    def position(self, rung: int) -> Position:
        return Position(float(self.clock_depths[rung]), float(self.knob_depths[rung]), rung // len(self.values))

    def find(self, setting: Setting) -> int | None:
        value = setting.core_mhz or setting.power_limit_w
        if value not in self.values:
            return None
        return self.memory.index(setting.mem_mhz) * len(self.values) + self.values.index(value)


class Ladder:
    """Turns the core clock where that is on offer and the power limit otherwise, and the memory clock beside either."""

    def __init__(self, supported: SupportedSettings, looks: Sequence[Observation], power_w: float) -> None:
        """`looks` are of the GPUs at work as found."""
        first = looks[-1]
        self._found = [FoundClock() for _ in first.gpus]
        for seen in looks:
            self._note_found(seen)
        self._memory = _memory_levels(supported, max(gpu.mem_mhz or 0 for gpu in first.gpus))
        self.mem_depths = [0.0] + [math.log(self._memory[0] / mhz) for mhz in self._memory[1:]]
        self.by_limit = not supported.core_mhz and supported.power_limit_w is not None
        self.headroom = 0.0
        self._top, self._values = 1.0, np.zeros(0)
        if supported.core_mhz:
            self._top = float(supported.core_mhz[0])
            self._values = _thin(supported.core_mhz)
        elif supported.power_limit_w:
            self._top, lowest = supported.power_limit_w
            self._values = _thin((*range(math.ceil(self._top) - 1, math.ceil(lowest), -1), lowest))
            self.headroom = math.log(self._top * len(first.gpus) / power_w)
        self._seen: dict[float, tuple[float, int]] = {}  # by knob value: the mean depth of the clock, and of how many

    def position(self, setting: Setting, now: Observation, ceiling_mhz: int | None) -> Position:
        """`ceiling_mhz` is the one in force, which lags behind the setting."""
        pairs = [(found, gpu.core_mhz) for found, gpu in zip(self._found, now.gpus, strict=True) if gpu.core_mhz]
        ratios = [found.mhz / (mhz if self.by_limit else found.smoothed(mhz, ceiling_mhz)) for found, mhz in pairs]
        depth = math.log(max([1.0, *ratios]))
        if setting.core_mhz and not ratios:
            depth = max(0.0, math.log(self._reference_mhz / setting.core_mhz))
        knob_depth = 0.0 if self.by_limit else depth
        if setting.power_limit_w:
            knob_depth = math.log(self._top / setting.power_limit_w)
            depth = max(depth, MIN_RESPONSE * (knob_depth - self.headroom))
        mem_mhz = min(gpu.mem_mhz or setting.mem_mhz or self._memory[0] for gpu in now.gpus)
        level = min(range(len(self._memory)), key=lambda at: abs(self._memory[at] - mem_mhz))
        return Position(depth, knob_depth, level)

    def note(self, setting: Setting, now: Observation, position: Position) -> None:
        """Learn from GPUs that are busy, at a setting that has had time to take hold."""
        if setting == AS_FOUND:
            self._note_found(now)
        elif value := setting.core_mhz or setting.power_limit_w:
            mean, count = self._seen.get(value, (0.0, 0))
            count = min(count + 1, 8)
            self._seen[value] = (mean + (position.clock_depth - mean) / count, count)

    def _note_found(self, now: Observation) -> None:
        for found, gpu in zip(self._found, now.gpus, strict=True):
            if gpu.core_mhz:
                found.add(gpu.core_mhz)

    @property
    def _found_mhz(self) -> list[float]:
        return [found.mhz for found in self._found]

    def responses(self) -> tuple[tuple[float, float], ...]:
        """How far each power limit that has been tried turned the clock down."""
        return tuple((watts, depth) for watts, (depth, count) in self._seen.items() if count) if self.by_limit else ()

    def expect(self, responses: Sequence[tuple[float, float]]) -> None:
        """Take such responses in place of any taken before, until they have been seen afresh."""
        seen = {value: pair for value, pair in self._seen.items() if pair[1]}
        self._seen = {watts: (depth, 0) for watts, depth in responses if watts in self._values} | seen

    def clock_mhz(self, depth: float) -> int | None:
        return round(max(self._found_mhz) * math.exp(-depth)) or None

    def rungs(self) -> Rungs:
        values, clock, knob = self._limits() if self.by_limit else self._clocks()
        levels = len(self._memory)
        level: NDArray[np.intp] = np.repeat(np.arange(levels), len(values) + 1)
        clock, knob = (np.tile(np.append(0.0, depths), levels) for depths in (clock, knob))
        time_rows = grid.rows(clock, level, levels)
        power_rows = grid.rows(knob, level, levels) if self.by_limit else time_rows
        return Rungs(
            self.by_limit,
            [None, *values],
            [None, *self._memory[1:]],
            clock,
            np.array(self.mem_depths)[level],
            knob,
            time_rows,
            power_rows,
        )

    @property
    def _reference_mhz(self) -> float:
        return max(self._found_mhz) or self._top

    def _clocks(self) -> tuple[list[float], Array, Array]:
        # A ceiling above the clock that a GPU reaches by itself could raise it, so the slowest GPU sets the top.
        nominal = np.maximum(np.log(self._reference_mhz / self._values), 0)
        within = (self._values < 0.997 * (min(self._found_mhz) or math.inf)) & (nominal <= DEEPEST)
        values, depths = self._values[within], nominal[within]
        if seen := sorted(self._seen):  # under its own power limit, a GPU can sink below a ceiling
            sunk = np.array([self._seen[mhz][0] for mhz in seen]) - np.log(self._reference_mhz / np.array(seen))
            depths += np.interp(values, seen, np.maximum(sunk, 0))
        return values.tolist(), depths, depths

    def _limits(self) -> tuple[list[float], Array, Array]:
        seen = sorted(self._seen, reverse=True)
        known = np.log(self._top / np.array([self._top, *seen]))
        response = np.array([0.0] + [self._seen[watts][0] for watts in seen])
        knob = np.log(self._top / self._values)
        within = knob <= min(max(known[-1], self.headroom - PEAK_OVER_MEAN) + LIMIT_STRIDE, grid.KNOTS[-1])
        knob = knob[within]
        # Below the lowest limit tried, the clock is expected to fall with the power, a little faster than so far.
        slope = max(0.5, 1.5 * (response[-1] - np.interp(known[-1] - 0.06, known, response)) / 0.06)
        bite = limit_bite(np.append(knob, known[-1]), self.headroom)
        between = np.interp(bite[:-1], limit_bite(known, self.headroom), response)
        clock = between + slope * np.maximum(bite[:-1] - bite[-1], 0)
        return self._values[within].tolist(), clock, knob


def _thin(values: tuple[float, ...]) -> Array:
    """Keep values about 1% apart at the top, and 3% apart far down."""
    kept = [values[0]]
    for value in values[1:]:
        if math.log(kept[-1] / value) >= 0.008 + 0.02 * math.log(values[0] / value) or value == values[-1]:
            kept.append(value)
    return np.array(kept, dtype=float)


def _memory_levels(supported: SupportedSettings, found_mhz: int) -> list[int]:
    levels = [found_mhz]
    for mhz in supported.mem_mhz:
        if found_mhz * math.exp(-DEEPEST_MEMORY) <= mhz < 0.95 * levels[-1]:
            levels.append(mhz)
    return levels[:MEMORY_LEVELS]
