"""One phase of a job: a part of it over which one pair of curves holds."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from wattsmith.core.lesson import Lesson
from wattsmith.core.observation import Activity
from wattsmith.governor import grid
from wattsmith.governor.account import Account, Uncertain
from wattsmith.governor.belief import ENERGY, TIME
from wattsmith.governor.change import Suspects
from wattsmith.governor.grid import Array
from wattsmith.governor.hinting import Credit, Gain
from wattsmith.governor.hunch import Guide, guided
from wattsmith.governor.ladder import Ladder
from wattsmith.governor.learner import Evidence, Learner
from wattsmith.governor.priors import POWER
from wattsmith.governor.stretch import Stretch
from wattsmith.progress.hint import Traffic
from wattsmith.progress.reading import Reading, Sign

SWITCH_DOUBT_S = 0.03  # how well the moment of a switch is known
PAUSE_S = 0.3  # idle time beyond the job's habit that spoils a lap
MIN_EVIDENCE_S = 0.25
UNKNOWN_LEVEL = 0.5
GRACE = 2  # laps without a reading, in which a job whose power is unchanged is taken to go on as it was
SIGNALS: dict[str, str] = {Sign.PACE: "period", Sign.COUNTERS: "counters"}  # the hints are all "utilisation"


class Phase:
    def __init__(self, ladder: Ladder, first: Activity, power_w: float, guide: Guide) -> None:
        """`first` and `power_w` are one GPU's."""
        self.ladder = ladder
        depths = ladder.mem_depths
        self.time_prior, self.power_prior = guided(ladder, first, power_w, guide)
        self.time, self.power = Learner(self.time_prior), Learner(self.power_prior)
        self.open = Stretch(depths)
        self.booked = Account()  # the part of the account that does not depend on the curves
        self.lead: Reading | None = None  # what the last lap's speed was learnt from
        self.lap_s = 0.0  # how long that lap was
        self.lesson: Lesson | None = None  # that its priors rest on
        # Seconds at each knot: with a reading of speed, without one, and with a reading of power.
        self.timed_knot_s, self.unread_knot_s, self.metered_knot_s = (grid.blank(len(depths)) for _ in range(3))
        self.suspects = Suspects()
        self.credit = Credit()
        self.found_at_s: dict[str, float] = {}  # by sign: the phase's age when that was last read as found
        self.unread = 0  # laps of telemetry in a row without a reading
        self._idle_shares: deque[float] = deque(maxlen=5)
        self._gain = Gain()
        self._before_period = Account()  # as it stood when a period was last found
        self._was_marked = False
        self._power_jump = 0.0
        self._traffic = Traffic()

    @property
    def age_s(self) -> float:
        return self.booked.elapsed_s

    @property
    def changed(self) -> bool:
        return max(self.time.suspicion, self.power.suspicion) > 1

    @property
    def in_doubt(self) -> bool:
        """Whether the job may be changing."""
        return max(self.time.suspicion, self.power.suspicion) > 0.5

    @property
    def paused(self) -> bool:
        """Whether the open stretch has idled more than the job usually does."""
        habit = median(self._idle_shares) if self._idle_shares else 0.0
        return self.open.idle_s >= 1.5 * habit * self.open.seconds + PAUSE_S

    @property
    def hinted(self) -> bool:
        """Whether memory utilisation is nearly all that is known of its speed."""
        return self._gain.matters

    @property
    def deepest_timed(self) -> float:
        """Of the core and memory clocks together."""
        depths = np.add.outer(self.ladder.mem_depths, grid.KNOTS).ravel()
        return float(depths[self.timed_knot_s > MIN_EVIDENCE_S].max(initial=0))

    def caution(self) -> Array:
        """For each likely shape, the factor on its curve that the budget must allow for."""
        belief = self.time.belief
        return belief.at_gain(Sign.TRAFFIC, self._gain.least) if self.hinted else np.ones(len(belief.likely()[0]))

    def cautious_losses_s(self, lost_s: Array) -> Array:
        """Each likely shape's time lost, as the budget counts it. Caution stops at the clock ratio."""
        bound_s = self.booked.timed_bound_s
        # A job that seems to go much faster at a lower clock has been misread, and earns nothing by it.
        cautious: Array = np.maximum(np.maximum(lost_s, -0.05 * bound_s), np.minimum(self.caution() * lost_s, bound_s))
        return cautious

    def lap_noise(self, seconds: float) -> float:
        """The variance of what a lap of this length would say of the speed."""
        assert self.lead is not None
        return self.time.variance(self.lead) * self.lap_s / seconds

    def close(self, steps: float | None) -> None:
        """End the open stretch, in which the job marked `steps`: learn from it, and book what it cost and saved."""
        sound = not self.paused and self.open.busy_s >= MIN_EVIDENCE_S
        stretch = self._take(habitual=bool(steps))
        if stretch.seconds <= 0:
            return
        # Work without marks, such as validation, draws another power, but leaves what is known of the steps true.
        if bool(steps) != self._was_marked and self.time.informed:
            self._expect_other_power()
        self._was_marked = bool(steps)
        # Without steps there is no habit to go by, and a job that often waits would never show its power.
        worth_j, _ = self._learn_power(stretch, sound or not steps)
        if self.time.informed and not steps and self.power.suspicion > 1:
            self._expect_other_power()

        timed_s, readings = 0.0, []
        row = stretch.knot_s / (stretch.busy_s or 1)
        if steps and stretch.busy_s > 0:
            # The mean of a logarithm falls short of the logarithm of the mean by half the variance.
            value = math.log(stretch.seconds / steps) + min(self.time.noise(Sign.PACE) / steps / 2, 0.1)
            pace = Reading(Sign.PACE, value, steps, (SWITCH_DOUBT_S * stretch.travel / stretch.seconds) ** 2)
            if sound and self.time.believes(row, pace):
                timed_s = stretch.seconds
                readings = self._heed(
                    stretch, row, [pace, *filter(None, [self._traffic.read(stretch.traffic, timed_s)])]
                )
            elif self.time.knows(Sign.PACE):
                timed_s = min(stretch.busy_s, steps * math.exp(self.time.expected(Sign.PACE, row)[0]))
        self._book(stretch, row, readings, timed_s, worth_j, "marks", steps if sound else None)

    def close_unmarked(self, readings: Sequence[Reading], saturated: bool) -> None:
        """The same for a stretch whose speed has been read from telemetry, the most trusted reading first."""
        paused = self.paused
        stretch = self._take(habitual=True)
        worth_j, as_usual = self._learn_power(stretch, sound=True)
        row = stretch.steady_knot_s / (stretch.steady_knot_s.sum() or 1)
        readings = [self._unbiased(reading, row) for reading in readings] if row.any() else []
        paced = readings and readings[0].sign == Sign.PACE and not readings[0].jump and not paused
        steps = stretch.seconds * math.exp(-readings[0].value) if paced else None
        if readings and self.time.believes(row, readings[0]):
            self.unread, timed_s = 0, stretch.seconds
            readings = self._heed(stretch, row, readings)
        else:
            self.unread += not paused
            goes_on = self.lead is not None and not readings and self.unread <= GRACE and (as_usual or paused)
            readings, timed_s = [], stretch.busy_s * goes_on
        signal = SIGNALS.get(self.lead.sign if self.lead else "", "utilisation")
        self._book(stretch, row, readings, timed_s, worth_j, signal, steps)
        self.booked += self.credit.book(stretch, worth_j, saturated and self.lead is None)

    def end(self, as_before: bool) -> None:
        """Book the last stretch, which is too short to learn from. It may have gone on `as_before`, on the curve."""
        stretch = self._take(habitual=False)
        worth_j, _ = self._learn_power(stretch, sound=False)
        timed_s = stretch.busy_s if as_before and not self.in_doubt else 0.0
        self._book(stretch, stretch.knot_s, [], timed_s, worth_j, "", None)

    def _take(self, habitual: bool) -> Stretch:
        stretch, self.open = self.open, Stretch(self.ladder.mem_depths)
        if habitual and stretch.seconds > 0:
            self._idle_shares.append(stretch.idle_s / stretch.seconds)
        return stretch

    def _unbiased(self, reading: Reading, row: Array) -> Reading:
        """A lap may hold two waits or five, and the logarithm of so rough a count is biased. Its tangent is not."""
        if reading.sign != Sign.WAITS or not self.time.knows(Sign.WAITS):
            return reading
        expected = self.time.expected(Sign.WAITS, row)[0]
        return replace(reading, value=expected + 1 - math.exp(min(expected - reading.value, 3)))

    def _heed(self, stretch: Stretch, row: Array, readings: Sequence[Reading]) -> list[Reading]:
        """Memory utilisation is heeded beside a better sign only where that is too noisy to do without it."""
        self.lead, self.lap_s = readings[0], stretch.seconds
        noise = self.time.variance(self.lead)
        if self.lead.jump:
            self.found_at_s.pop(self.lead.sign, None)
            self._before_period = self.account()
        if row[0] > 0.5:
            self.found_at_s[self.lead.sign] = self.age_s
        self._gain.note(self.time, row, self.lead, stretch.bound_s, anchored=self.lead.sign in self.found_at_s)
        return [self.lead, *(hint for hint in readings[1:] if hint.sign == Sign.TRAFFIC and hint.doubt < noise)]

    def _learn_power(self, stretch: Stretch, sound: bool) -> tuple[float, bool]:
        """Returns the energy that the busy time would have taken at the power as found, and whether the power fits."""
        metered, steady = stretch.metered, stretch.steady
        readings = []
        if sound and steady.seconds >= MIN_EVIDENCE_S:
            # The edges of a pause blur into the samples beside it.
            amount = steady.seconds * (stretch.busy_s / stretch.seconds) ** 4
            reading = Reading(POWER, math.log(steady.power_w), amount, jump=self._power_jump)
            if self.power.believes(steady.row, reading):
                readings = [reading]
                # The first lap at a new level may still hold some of the old.
                self._power_jump = UNKNOWN_LEVEL / 4 if self._power_jump == UNKNOWN_LEVEL else 0.0
                self.metered_knot_s += steady.row * steady.seconds
        self.power.add(Evidence(stretch.seconds, steady.row, readings, exposed_j=metered.knot_j))
        found_j = float(metered.knot_j @ np.exp(-self.power.belief.curve()))
        return found_j * stretch.busy_s / (metered.seconds or 1), bool(readings)

    def _expect_other_power(self) -> None:
        self._power_jump = UNKNOWN_LEVEL
        self.power.forgive()

    def _book(
        self,
        stretch: Stretch,
        row: Array,
        readings: Sequence[Reading],
        timed_s: float,
        worth_j: float,
        signal: str,
        steps: float | None,
    ) -> None:
        """`timed_s` is the part of the stretch that the curve accounts for, with the waits that belong to steps."""
        scale = timed_s / (stretch.busy_s or math.inf)
        exposed_s = stretch.knot_s * scale
        if readings:
            self.timed_knot_s += exposed_s
        else:
            self.unread_knot_s += stretch.knot_s
        if readings or self.time.informed:
            exposed_j = exposed_s * worth_j / (stretch.busy_s or 1)
            self.time.add(Evidence(stretch.seconds, row, readings, exposed_s, exposed_j))
        timed = min(scale, 1.0)
        bound_s = (1 - timed) * stretch.bound_s
        self.booked += Account(
            elapsed_s=stretch.seconds,
            bound_s=bound_s,
            timed_bound_s=timed * stretch.bound_s,
            bound_j=worth_j * bound_s / max(stretch.busy_s, 1e-9),
            timed_s=Counter({signal: timed * stretch.busy_s} if signal else {}),
            untimed_s=(1 - timed) * stretch.busy_s,
        )
        if self.time.suspicion or self.power.suspicion:
            self.suspects.add(stretch.seconds, steps, stretch.bound_s, timed)
        else:
            self.suspects = Suspects()

    def step_as_found_s(self) -> float | None:
        """The shortest that a step may take at the settings as found."""
        if not self.time.knows(Sign.PACE):
            return None
        mean, variance = self.time.expected(Sign.PACE, grid.as_found(len(self.ladder.mem_depths)))
        return math.exp(mean - 2 * math.sqrt(variance))

    def account(self, trusted: bool = True) -> Account:
        """Unless `trusted`, the last period to be found was false, and the time since is charged the clock ratio."""
        lost_s = Uncertain(*self.time.belief.total(TIME))
        extra_j, extra_variance = self.time.belief.total(ENERGY)
        lower_j, lower_variance = self.power.belief.total(ENERGY)
        avoided_j = Uncertain(-lower_j - extra_j, lower_variance + extra_variance)
        if not trusted:
            then = self._before_period
            bound_s = self.booked.timed_bound_s - then.timed_bound_s
            return self.booked + Account(
                lost_s=then.lost_s, caution_s=then.caution_s, avoided_j=avoided_j, bound_s=bound_s
            )
        weights, means = self.time.belief.likely()
        caution_s = float(weights @ (self.cautious_losses_s(means[:, TIME]) - means[:, TIME]))
        bound_s = self.suspects.bound_s * self.changed
        return self.booked + Account(lost_s=lost_s, caution_s=caution_s, avoided_j=avoided_j, bound_s=bound_s)
