"""One phase of a job: a stretch of it over which one pair of curves holds."""

import math
from collections import deque
from statistics import median

import numpy as np

from wattsmith.governor import grid, priors
from wattsmith.governor.account import Account, Uncertain
from wattsmith.governor.belief import ENERGY, TIME
from wattsmith.governor.ladder import Ladder, Position
from wattsmith.governor.learner import Evidence, Learner
from wattsmith.progress.hint import Hint

SWITCH_DOUBT_S = 0.03  # how well the moment of a switch is known
PAUSE_S = 0.3  # idle time beyond the job's habit that spoils a lap
UNKNOWN_LEVEL = 0.5


class Stretch:
    """What has gone by since the last lap ended."""

    def __init__(self, levels: int) -> None:
        self.seconds = self.idle_s = self.metered_s = self.energy_j = 0.0
        self.bound_s = 0.0  # the most time that it can have lost
        self.traffic: list[float] = []  # samples of memory utilisation
        self.travel = 0.0  # how far the clocks moved when they were switched
        self.time_row = grid.blank(levels)  # busy seconds at each knot
        self.power_row = grid.blank(levels)  # the same by the knob that sets power, where energy was read

    @property
    def busy_s(self) -> float:
        return self.seconds - self.idle_s


class Phase:
    def __init__(self, ladder: Ladder, mem_utilisation: float | None) -> None:
        self.ladder = ladder
        depths = ladder.mem_depths
        self.time = Learner(priors.slowdown(depths, mem_utilisation))
        self.power = Learner(
            priors.power_by_limit(depths, ladder.headroom) if ladder.by_limit else priors.power_by_clock(depths)
        )
        self.open = Stretch(len(depths))
        self.age_s = 0.0
        self.lap_s = 0.0
        self.steps_per_s = 1.0
        self._booked = Account()
        self._idle_shares: deque[float] = deque(maxlen=5)
        self._suspect_s = 0.0
        self._was_timed = False
        self._power_jump = 0.0
        self._hint = Hint()

    def pass_idle(self, seconds: float) -> None:
        self.open.seconds += seconds
        self.open.idle_s += seconds

    def pass_busy(self, seconds: float, power_w: float | None, before: Position, after: Position) -> None:
        stretch = self.open
        stretch.seconds += seconds
        for at in (before, after):
            grid.add(stretch.time_row, at.clock_depth, at.level, seconds / 2)
            stretch.bound_s -= seconds / 2 * math.expm1(-max(at.clock_depth, self.ladder.mem_depths[at.level]))
        if power_w:
            # Energy is read a little late, so it belongs to where the knobs stood before.
            grid.add(stretch.power_row, before.knob_depth, before.level, seconds)
            stretch.metered_s += seconds
            stretch.energy_j += power_w * seconds

    @property
    def changed(self) -> bool:
        return self.time.changed or self.power.changed

    def close(self, steps: float | None, learn: bool = True) -> None:
        """End the open stretch, in which the job made `steps`: learn from it, and book what it cost and saved."""
        stretch, self.open = self.open, Stretch(len(self.ladder.mem_depths))
        self.age_s += stretch.seconds
        self._booked += Account(elapsed_s=stretch.seconds)
        if stretch.seconds <= 0:
            return
        habit = median(self._idle_shares) if self._idle_shares else 0.0
        sound = learn and stretch.busy_s > 0.5 and stretch.idle_s < 1.5 * habit * stretch.seconds + PAUSE_S
        if steps:
            self._idle_shares.append(stretch.idle_s / stretch.seconds)
        worth_j = self._learn_power(stretch, sound, timed=bool(steps))
        self._learn_time(stretch, steps, sound, worth_j)

    def _learn_power(self, stretch: Stretch, sound: bool, timed: bool) -> float:
        """Returns the energy that the stretch's busy time would have taken at the power as found."""
        if stretch.metered_s <= 0:
            self.power.belief.age(stretch.seconds)
            return 0.0
        # Work without marks, such as validation, draws another power, but leaves what is known of the steps true.
        between_steps = self.time.informed and not timed
        if (timed != self._was_timed and self.time.informed) or (between_steps and self.power.changed):
            self._power_jump = UNKNOWN_LEVEL
            self.power.forgive()
        self._was_timed = timed
        row = stretch.power_row / stretch.metered_s
        power_w = stretch.energy_j / stretch.metered_s
        evidence = Evidence(
            stretch.seconds,
            row,
            math.log(power_w) if sound else None,
            stretch.metered_s,
            doubt=(SWITCH_DOUBT_S * stretch.travel / stretch.metered_s) ** 2,
            exposed_j=row * stretch.energy_j,
            jump=self._power_jump,
        )
        if self.power.believes(evidence):
            self._power_jump = 0.0
        else:
            evidence.value = None
        self.power.add(evidence)
        if between_steps and self.power.changed:
            self._power_jump = UNKNOWN_LEVEL
            self.power.forgive()
        return power_w * stretch.busy_s * float(row @ np.exp(-self.power.belief.curve()))

    def _learn_time(self, stretch: Stretch, steps: float | None, sound: bool, worth_j: float) -> None:
        timed = 0.0  # the share of the busy time that ordinary steps account for
        if steps and stretch.busy_s > 0:
            # The mean of a logarithm falls short of the logarithm of the mean by half the variance.
            value = math.log(stretch.seconds / steps) + min(self.time.noise / steps / 2, 0.1)
            doubt = (SWITCH_DOUBT_S * stretch.travel / stretch.seconds) ** 2
            row = stretch.time_row / stretch.busy_s
            evidence = Evidence(stretch.seconds, row, value if sound else None, steps, doubt)
            evidence.hint = self._hint.read(stretch.traffic) if sound else None
            if self.time.believes(evidence):
                timed = 1.0
                self.lap_s, self.steps_per_s = stretch.seconds, steps / stretch.seconds
            else:
                evidence.value = None
                if self.time.informed:
                    timed = min(1.0, steps * math.exp(self.time.expected(row)) / stretch.busy_s)
            evidence.exposed_s, evidence.exposed_j = stretch.time_row * timed, row * worth_j * timed
            self.time.add(evidence)
        elif self.time.informed:
            self.time.add(Evidence(stretch.seconds, stretch.time_row, None, 0))
        bound_s = (1 - timed) * stretch.bound_s
        self._booked += Account(
            bound_s=bound_s,
            bound_j=worth_j * bound_s / max(stretch.busy_s, 1e-9),
            timed_s=timed * stretch.busy_s,
            untimed_s=(1 - timed) * stretch.busy_s,
        )
        suspect = self.time.suspicious or self.power.suspicious
        self._suspect_s = self._suspect_s + timed * stretch.bound_s if suspect else 0.0

    @property
    def booked(self) -> Account:
        """The part of the account that does not depend on the curves."""
        return self._booked

    def account(self) -> Account:
        lost_s = Uncertain(*self.time.belief.total(TIME))
        extra_j, extra_variance = self.time.belief.total(ENERGY)
        lower_j, lower_variance = self.power.belief.total(ENERGY)
        avoided_j = Uncertain(-lower_j - extra_j, lower_variance + extra_variance)
        # The laps that gave a change away already belonged to the next phase, where the curve says nothing.
        return self._booked + Account(lost_s=lost_s, avoided_j=avoided_j, bound_s=self._suspect_s * self.changed)
