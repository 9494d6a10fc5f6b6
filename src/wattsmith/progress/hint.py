"""Utilisation as a hint of a job's speed."""

import math
from collections.abc import Sequence
from statistics import fmean, pvariance

from wattsmith.progress.reading import Reading, Sign

MIN_TRAFFIC = 0.08  # it comes in whole percent
SATURATED, BOUND_BY_MEMORY = 0.9, 0.97  # of the busy time
# Of the recorded programs that use four fifths of their memory's bandwidth, all but a few slow by less than this share
# of their clock, down to this depth.
SATURATED_SLOPE, SATURATED_DEPTH = 0.4, 0.2
FLATTEST = 0.08  # saturated utilisation falls by at least this share of a slowdown: half the least that was recorded
TIMEOUT_S = 0.03
FIRST_SCATTER, MIN_SCATTER = 0.15, 0.04  # of one sample
MIN_WAITING, STEADY_WAITING = 0.03, 0.3
MIN_DIPS = 0.5  # of the samples. Rarer waits are too few in a lap to be counted.
MEMORY_S = 20.0


class Traffic:
    """The faster a job goes, the more of the time its memory is in use."""

    def __init__(self) -> None:
        self._squares, self._freedom = 3 * FIRST_SCATTER**2, 3.0
        self._saturated: bool | None = None
        self._flickers = False

    def read(self, samples: Sequence[float], seconds: float, busy: float = 1.0) -> Reading | None:
        mean = fmean(samples) if samples else 0.0
        if mean < (MIN_TRAFFIC if self._saturated is None else MIN_TRAFFIC / 2):
            return None
        if self._saturated is None:
            self._saturated = mean > SATURATED * busy
        # One that never flickers is stuck, or hides a change of several percent in its rounding.
        self._flickers |= max(samples) > min(samples)
        if self._saturated or not self._flickers:
            return None
        self._squares = 0.99 * self._squares + sum((sample / mean - 1) ** 2 for sample in samples)
        self._freedom = 0.99 * self._freedom + len(samples) - 1
        scatter = max(self._squares / self._freedom, MIN_SCATTER**2)
        return Reading(Sign.TRAFFIC, -math.log(mean), seconds, scatter / len(samples))


def rough_traffic(samples: Sequence[float]) -> Reading | None:
    """Saturated or at a few percent it is no hint, but a large fall still tells."""
    if not samples or (mean := fmean(samples)) < MIN_TRAFFIC / 4:
        return None
    return Reading(Sign.TRAFFIC, -math.log(mean), 1, pvariance(samples) / mean**2 / len(samples) + (0.004 / mean) ** 2)


class Waits:
    """Each step makes the GPU wait for its host. No clock changes that wait, so slower steps make it rarer."""

    def __init__(self) -> None:
        self._waited_s = self._seconds = self._dips = 0.0
        self._flickers = self._usable = False

    def read(self, utilisations: Sequence[float], seconds: float) -> Reading | None:
        if not utilisations:
            return None
        waiting, kept = 1 - fmean(utilisations), math.exp(-seconds / MEMORY_S)
        self._waited_s, self._seconds = kept * self._waited_s + waiting * seconds, kept * self._seconds + seconds
        self._dips = kept * self._dips + seconds * fmean(busy < 0.995 for busy in utilisations)
        usual = self._waited_s / self._seconds
        # A mean of whole percents is finer than one percent only if they vary.
        self._flickers |= max(utilisations) - min(utilisations) > 0.015
        # It stays in use as waits grow rare, or the laps that show a slowdown would be the ones left out.
        plenty = min(usual / (MIN_WAITING if self._flickers else STEADY_WAITING), self._dips / self._seconds / MIN_DIPS)
        self._usable = plenty >= (0.2 if self._usable else 1)
        return Reading(Sign.WAITS, -math.log(max(waiting, usual / 10)), seconds) if self._usable else None


class Saturation:
    """A job whose memory is never idle waits on memory, and slows far less than its core clock.

    Memory utilisation is too flat up there to say by how much. It only has to stay up, or the credit is withdrawn.
    """

    def __init__(self) -> None:
        self.withdrawn = False
        self._found = self._found_s = self._excess_s = 0.0

    @property
    def holds(self) -> bool:
        return not self.withdrawn and self._found_s > 0 and self._found >= BOUND_BY_MEMORY * self._found_s

    def add(self, share: float, seconds: float, depth: float) -> None:
        """`share` is of the busy time that memory was in use for."""
        if depth == 0:
            self._found += share * seconds
            self._found_s += seconds
        elif self.holds:
            fall = 1 - share * self._found_s / self._found
            self._excess_s = max(self._excess_s + (fall - FLATTEST * SATURATED_SLOPE * depth) * seconds, 0)
            self.withdrawn = self._excess_s > TIMEOUT_S
