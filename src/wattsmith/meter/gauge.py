"""One device's energy, from its counter where that can be believed and from its power otherwise."""

import math
from dataclasses import dataclass, replace

from wattsmith.core.errors import DeviceLost
from wattsmith.core.measurement import Measurement, Source
from wattsmith.devices.base import Sensors, Sleeper

# Between samples: whole sensor refreshes, so that energy steps evenly, and uneven, so that no job can alias.
PAUSES_S = (0.4, 0.5, 0.6)
LONGEST_GAP_S = 5.0  # that one power reading may stand for
LEAST_COVERAGE = 0.95
COMPARED_S = 2.0  # before the two sources are held against each other
DISAGREEMENT = 0.1
IMPOSSIBLE = 2.5  # aliasing can put sampled power off by 70%, so only a larger factor condemns the counter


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

    def __sub__(self, other: "Totals") -> "Totals":
        return Totals(**{name: value - getattr(other, name) for name, value in vars(self).items()})

    @property
    def ratio(self) -> float | None:
        """The counter's mean power over the sampled mean power, once there is enough of both."""
        if min(self.counted_s, self.sampled_s) < COMPARED_S:
            return None
        return (self.energy_j / self.covered_s) / (self.sampled_j / self.sampled_s)

    @property
    def counter_broken(self) -> bool:
        ratio = self.ratio
        return ratio is not None and not 1 / IMPOSSIBLE < ratio < IMPOSSIBLE


class Gauge:
    def __init__(self, sensors: Sensors) -> None:
        self.sensors = sensors
        self.lost: str | None = None
        self.recent_w: float | None = None  # the mean power between the last two samples
        self.asleep = False
        self._sleeper = sensors if isinstance(sensors, Sleeper) else None
        self._totals = Totals()
        self._counter: tuple[float, Totals] | None = None  # its last reading, and the totals then
        self._power: tuple[float, float] | None = None  # when it was last read, and its value
        self._began_s: float | None = None

    def totals(self) -> Totals:
        return replace(self._totals)

    def sample(self, now_s: float) -> None:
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
            self._power, self._counter = (now_s, 0.0), None
            return
        try:
            counter_j, power_w = self.sensors.counter_j(), self.sensors.power_w()
        except DeviceLost as error:
            self.lost = str(error)
            return
        if was_asleep and not power_w:  # a counter alone says nothing until its second reading
            totals.asleep_s += seconds
        before_j = totals.energy_j
        if power_w:
            self._add_power(now_s, power_w)
        if counter_j is not None:
            self._add_counter(now_s, counter_j)
        if seconds > 0 and (power_w or counter_j is not None):
            self.recent_w = power_w if totals.counter_broken else (totals.energy_j - before_j) / seconds

    def _add_power(self, now_s: float, power_w: float) -> None:
        totals = self._totals
        then_s, then_w = self._power or (self._began_s or 0.0, power_w)
        self._power = (now_s, power_w)
        seconds = min(now_s - then_s, LONGEST_GAP_S)
        totals.sampled_j += power_w * seconds
        totals.sampled_s += seconds
        totals.samples += 1
        totals.scatter_j2 += ((power_w - then_w) * seconds) ** 2 / 2
        uncounted_s = min(seconds, now_s - self._counter[1].time_s) if self._counter else seconds
        totals.energy_j += power_w * uncounted_s
        totals.covered_s += uncounted_s

    def _add_counter(self, now_s: float, counter_j: float) -> None:
        totals = self._totals
        if self._counter and counter_j >= self._counter[0]:  # a fall is a driver reload, and power has covered it
            then_j, then = self._counter
            totals.energy_j = then.energy_j + counter_j - then_j
            totals.covered_s = then.covered_s + now_s - then.time_s
            totals.counted_s += now_s - then.time_s
        self._counter = (counter_j, self.totals())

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

    def _awake(self, window: Totals) -> Measurement:
        seconds, identity = window.time_s, self.sensors.identity
        if window.covered_s < LEAST_COVERAGE * seconds or not (window.energy_j > 0 or window.sampled_j > 0):
            why = self.lost or "its sensors gave no reading"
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
        note = None
        if (ratio := window.ratio) is not None and (broken or abs(ratio - 1) > DISAGREEMENT + window.samples**-0.5):
            used = "sampled power" if source == "sampled" else "the counter"
            note = f"its energy counter reads {ratio:.2g} times its sampled power; {used} was used"
        return Measurement(seconds, energy_j, "simulated" if identity.simulated else source, error_j, note)
