"""One device's energy, from its counter where that can be believed and from its power otherwise."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from wattsmith.core.errors import DeviceLost
from wattsmith.core.measurement import Measurement, Source
from wattsmith.devices.base import Sensors, Sleeper

# Between samples: whole sensor refreshes, so that energy steps evenly, and uneven, so that no job can alias.
PAUSES_S = (0.4, 0.5, 0.6)
MAX_GAP_S = 5.0  # that one power reading may stand for
LATE_S = 1.0
MIN_COVERAGE = 0.95
COMPARED_S = 2.0  # of each source, before the two are compared
DISAGREEMENT = 0.1
IMPOSSIBLE = 2.5  # aliasing can put sampled power off by 70%, so only a larger factor means that the counter is broken
OVERSHOOT = 2.0  # no reading is true that is this many times the device's highest power limit
MIN_REVERSAL = 0.7  # the share of a counter's jump that a later, opposite jump must undo to cancel it
KEPT_READINGS = 40  # of the counter


@dataclass
class Totals:
    """Running sums. The difference of two is what happened between them."""

    time_s: float = 0.0
    energy_j: float = 0.0  # the counter's, with power filling its gaps
    covered_s: float = 0.0
    counted_s: float = 0.0
    sampled_j: float = 0.0
    sampled_s: float = 0.0
    samples: float = 0
    scatter_j2: float = 0.0
    asleep_s: float = 0.0
    unsampled_j: float = 0.0  # counted while we were stopped, so that no power was sampled to compare it with
    unsampled_s: float = 0.0
    impossible_powers: float = 0  # readings that were passed over
    impossible_counts: float = 0

    def __sub__(self, other: "Totals") -> "Totals":
        return Totals(**{name: value - getattr(other, name) for name, value in vars(self).items()})

    @property
    def ratio(self) -> float | None:
        """The counter's mean power over the sampled mean power, once there is enough of both."""
        if min(self.counted_s - self.unsampled_s, self.sampled_s) < COMPARED_S:
            return None
        counted_w = (self.energy_j - self.unsampled_j) / (self.covered_s - self.unsampled_s)
        return counted_w / (self.sampled_j / self.sampled_s)

    @property
    def counter_broken(self) -> bool:
        ratio = self.ratio
        return ratio is not None and not 1 / IMPOSSIBLE < ratio < IMPOSSIBLE


class _Count(NamedTuple):
    """A reading of the counter, and the totals then."""

    counter_j: float
    totals: Totals


class Gauge:
    def __init__(self, sensors: Sensors) -> None:
        self.sensors = sensors
        self.lost: str | None = None
        self.recent_w: float | None = None  # the mean power between the last two samples
        self.asleep = False
        self._sleeper = sensors if isinstance(sensors, Sleeper) else None
        self._totals = Totals()
        self._counts: deque[_Count] = deque(maxlen=KEPT_READINGS)
        self._dip: tuple[_Count, float] | None = None  # the reading before the counter fell, and how far it fell
        self._max_w = 0.0
        self._power: tuple[float, float] | None = None  # when it was last read, and its value
        self._began_s: float | None = None

    def totals(self) -> Totals:
        return replace(self._totals)

    def sample(self, now_s: float, clock: Callable[[], float] | None = None) -> None:
        """`clock` shows whether the readings came much later than `now_s`."""
        totals = self._totals
        if self._began_s is None:
            self._began_s = totals.time_s = now_s
        seconds, totals.time_s = now_s - totals.time_s, now_s
        self.recent_w = None
        if self.lost:
            return
        was_asleep, self.asleep = self.asleep, bool(self._sleeper and self._sleeper.asleep())
        if self.asleep:
            totals.asleep_s += seconds
            self._power = (now_s, 0.0)
            self._counts.clear()
            self._dip = None
            return
        try:
            self._read(now_s, seconds, was_asleep, clock)
        except DeviceLost as error:
            self.lost = str(error)

    def _read(self, now_s: float, seconds: float, was_asleep: bool, clock: Callable[[], float] | None) -> None:
        totals = self._totals
        counter_j, power_w = self.sensors.counter_j(), self.sensors.power_w()
        if clock and clock() - now_s > LATE_S:  # the next reading counts from the last that was on time
            counter_j = None
        if power_w and not self._is_possible(power_w):
            totals.impossible_powers += 1
            power_w = None
        if was_asleep and not power_w:  # a counter alone says nothing until its second reading
            totals.asleep_s += seconds
        before_j, before_s = totals.energy_j, totals.covered_s
        if power_w:
            self._add_power(now_s, power_w)
        steady = counter_j is None or self._add_counter(now_s, counter_j)
        if seconds > MAX_GAP_S:
            totals.unsampled_j += totals.energy_j - before_j
            totals.unsampled_s += totals.covered_s - before_s
        if seconds > 0 and (power_w or counter_j is not None):
            self.recent_w = (totals.energy_j - before_j) / seconds if steady and not totals.counter_broken else power_w

    def _is_possible(self, power_w: float) -> bool:
        if power_w > self._max_w:  # the limit may have been raised since it was read
            rated_w = self.sensors.rated_w()
            self._max_w = max(self._max_w, OVERSHOOT * rated_w if rated_w else power_w)
        return power_w <= self._max_w

    def _add_power(self, now_s: float, power_w: float) -> None:
        totals = self._totals
        then_s, then_w = self._power or (self._began_s or 0.0, power_w)
        self._power = (now_s, power_w)
        seconds = min(now_s - then_s, MAX_GAP_S)
        if seconds == MAX_GAP_S and self._counts:  # the counter covers the gap
            seconds = max(PAUSES_S)
        totals.sampled_j += power_w * seconds
        totals.sampled_s += seconds
        totals.samples += 1
        totals.scatter_j2 += ((power_w - then_w) * seconds) ** 2 / 2
        uncounted_s = min(seconds, now_s - self._counts[-1].totals.time_s) if self._counts else seconds
        totals.energy_j += power_w * uncounted_s
        totals.covered_s += uncounted_s

    def _add_counter(self, now_s: float, counter_j: float) -> bool:
        """Returns whether it has simply gone on from its last reading. Sampled power covers a reading that is bad."""
        totals, last = self._totals, self._counts[-1] if self._counts else None
        start = self._start_for(_Count(counter_j, totals))
        if start:
            rise_j, seconds = counter_j - start.counter_j, now_s - start.totals.time_s
            # The counter moves in steps, so one rise may hold the energy of a little longer.
            if self._is_possible(rise_j / (seconds + 2 * self.sensors.identity.refresh_s)):
                totals.energy_j = start.totals.energy_j + rise_j
                totals.covered_s = start.totals.covered_s + seconds
                totals.counted_s = start.totals.counted_s + seconds
            else:
                totals.impossible_counts += 1
                start = None
        if start is not last:
            self._counts.clear()
        self._counts.append(_Count(counter_j, self.totals()))
        return start is last

    def _start_for(self, count: _Count) -> _Count | None:
        """The earlier reading to count from. A counter may jump and come back, or fall for good on a driver reload."""
        if not self._counts:
            return None
        last = self._counts[-1]
        jump_j = self._jump_j(last, count)
        if count.counter_j < last.counter_j:
            for earlier, later in reversed(list(pairwise(self._counts))):
                if self._jump_j(earlier, later) >= -MIN_REVERSAL * jump_j and earlier.counter_j <= count.counter_j:
                    return earlier
            self._dip = (last, -jump_j)
            return None
        if self._dip and jump_j >= MIN_REVERSAL * self._dip[1] and self._dip[0].counter_j <= count.counter_j:
            (before, _), self._dip = self._dip, None
            return before
        return last

    def _jump_j(self, earlier: _Count, later: _Count) -> float:
        """How much more the counter rose than the power explains."""
        power_w = self._power[1] if self._power else 0.0
        return later.counter_j - earlier.counter_j - power_w * (later.totals.time_s - earlier.totals.time_s)

    def since(self, start: Totals) -> Measurement:
        """The measurement from an earlier `totals()` to the last sample."""
        window, identity = self._totals - start, self.sensors.identity
        seconds = window.time_s
        if seconds < identity.refresh_s:
            return Measurement(seconds, None, note=f"its sensor needs at least {identity.refresh_s:g} s")
        if not window.asleep_s:
            return self._awake(window)
        slept = f"it was powered down for {window.asleep_s / seconds:.0%} of the time, which counts as no energy"
        if seconds - window.asleep_s < 1e-6:
            return Measurement(seconds, 0.0, "sampled", 0.0, slept)
        awake = self._awake(replace(window, time_s=seconds - window.asleep_s))
        note = "; ".join(filter(None, [awake.note, slept]))
        return Measurement(seconds, awake.energy_j, awake.source, awake.error_j, note)

    def _impossible(self, window: Totals) -> str | None:
        counts = {"power": window.impossible_powers, "energy counter": window.impossible_counts}
        if not (sensors := [name for name, count in counts.items() if count]):
            return None
        return f"readings of its {' and its '.join(sensors)} above {self._max_w:.0f} W are impossible"

    def _awake(self, window: Totals) -> Measurement:
        seconds, identity = window.time_s, self.sensors.identity
        if window.covered_s < MIN_COVERAGE * seconds or not (window.energy_j > 0 or window.sampled_j > 0):
            why = self.lost or self._impossible(window) or "its sensors gave no reading"
            if window.energy_j > 0:
                why += f"; {window.energy_j:.0f} J were measured in {window.covered_s:.0f} s of {seconds:.0f} s"
            return Measurement(seconds, None, note=why)

        broken = window.counter_broken or self._totals.counter_broken or window.energy_j <= 0
        source: Source
        if window.sampled_s > 0 and (broken or window.counted_s < seconds / 2):
            source, energy_j = "sampled", window.sampled_j / window.sampled_s * seconds
            error_j = math.sqrt(max(window.scatter_j2, 0))
        else:
            source, energy_j = "counter", window.energy_j / window.covered_s * seconds
            error_j = energy_j / seconds * identity.refresh_s / math.sqrt(6)
        used = "sampled power" if source == "sampled" else "the counter"
        note = (impossible := self._impossible(window)) and f"{impossible}; {used} was used"
        if (ratio := window.ratio) is not None and (broken or abs(ratio - 1) > DISAGREEMENT + window.samples**-0.5):
            note = f"its energy counter reads {ratio:.2g} times its sampled power; {used} was used"
        return Measurement(seconds, energy_j, "simulated" if identity.simulated else source, error_j, note)
