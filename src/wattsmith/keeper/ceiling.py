"""Find a clock ceiling that somebody else has set, by its effect. NVML can set and lift a lock, but cannot read one.

A GPU under a ceiling works at one clock with nothing throttling it. So does a card that lists clocks it never reaches.
Only lifting the lock tells them apart.
"""

from collections.abc import Callable
from time import monotonic, sleep
from typing import NamedTuple

from wattsmith.devices.base import ClockReading

PAUSE_S = 0.05  # faster polling has been seen to give stray failures
MIN_READINGS, MAX_READINGS = 8, 24
MIN_AT_PLATEAU = 3
MAX_SWITCH_S = 0.5  # the longest that a switch has been measured to take (arXiv 2502.20075)
WATCH_S = 1.2
THERMAL_DRIFT = 1.012  # a boost clock moves a step by itself as the GPU warms and cools
HEAVIER_LOAD = 0.2  # more utilisation than this can raise a boost clock by itself

Read = Callable[[], ClockReading | None]


class Undecided(Exception):
    """The GPU did not work for long or steadily enough to tell."""


class Plateau(NamedTuple):
    mhz: int
    utilisation: float  # the highest seen with it


def find_plateau(read: Read, top_mhz: int) -> Plateau | None:
    """The clock that a ceiling would have to be at. None if the GPU is at its top clock, or is held by throttling."""
    readings: list[ClockReading] = []
    for _ in range(MAX_READINGS):
        reading = read()
        if reading and reading.mhz >= top_mhz:
            return None
        if reading and reading.loaded:
            readings.append(reading)
        if len(readings) >= MIN_READINGS and _are_steady(readings):
            break
        sleep(PAUSE_S)
    if len(readings) < MIN_READINGS:
        raise Undecided
    highest_mhz = max(reading.mhz for reading in readings)
    highest = [reading for reading in readings if reading.mhz == highest_mhz]
    if len(highest) >= MIN_AT_PLATEAU and not any(reading.throttled for reading in highest):
        return Plateau(highest_mhz, max(reading.utilisation or 0 for reading in readings))
    if sum(reading.throttled for reading in readings) > len(readings) / 2:
        return None
    raise Undecided


def _are_steady(readings: list[ClockReading]) -> bool:
    if all(reading.throttled for reading in readings):
        return True
    return len({(reading.mhz, reading.throttled) for reading in readings}) == 1


def rises_above(read: Read, plateau: Plateau, top_mhz: int) -> bool:
    """Whether the GPU runs faster than it did, now that any lock has been lifted."""
    began_s = monotonic()
    faster = no_faster = 0
    while (elapsed_s := monotonic() - began_s) < WATCH_S:
        if reading := read():
            above = reading.mhz >= min(top_mhz, THERMAL_DRIFT * plateau.mhz)
            if above and (reading.utilisation or 0) <= plateau.utilisation + HEAVIER_LOAD:
                faster += 1
            elif reading.loaded and elapsed_s > MAX_SWITCH_S:
                no_faster += 1
        if faster >= 2:
            return True
        sleep(PAUSE_S)
    if not no_faster:
        raise Undecided
    return False
