"""One phase of a job: a part of it over which one pair of curves holds."""

import math
from collections import deque
from statistics import median

import numpy as np

from wattsmith.governor import priors
from wattsmith.governor.account import Account, Uncertain
from wattsmith.governor.belief import ENERGY, TIME
from wattsmith.governor.ladder import Ladder
from wattsmith.governor.learner import Evidence, Learner
from wattsmith.governor.stretch import Stretch
from wattsmith.progress.hint import Hint

SWITCH_DOUBT_S = 0.03  # how well the moment of a switch is known
PAUSE_S = 0.3  # idle time beyond the job's habit that spoils a lap
LEAST_EVIDENCE_S = 0.25
UNKNOWN_LEVEL = 0.5


class Phase:
    def __init__(self, ladder: Ladder, mem_utilisation: float | None) -> None:
        self.ladder = ladder
        depths = ladder.mem_depths
        self.time = Learner(priors.slowdown(depths, mem_utilisation))
        self.power = Learner(
            priors.power_by_limit(depths, ladder.headroom) if ladder.by_limit else priors.power_by_clock(depths)
        )
        self.open = Stretch(depths)
        self.booked = Account()  # the part of the account that does not depend on the curves
        self.lap_s = 0.0
        self.steps_per_s = 1.0
        self._idle_shares: deque[float] = deque(maxlen=5)
        self._suspect_s = 0.0
        self._was_timed = False
        self._power_jump = 0.0
        self._hint = Hint()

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

    def close(self, steps: float | None, learn: bool = True) -> None:
        """End the open stretch, in which the job made `steps`: learn from it, and book what it cost and saved."""
        stretch, self.open = self.open, Stretch(self.ladder.mem_depths)
        if stretch.seconds <= 0:
            return
        habit = median(self._idle_shares) if self._idle_shares else 0.0
        paused = stretch.idle_s >= 1.5 * habit * stretch.seconds + PAUSE_S
        sound = learn and not paused and stretch.busy_s >= LEAST_EVIDENCE_S
        if steps:
            self._idle_shares.append(stretch.idle_s / stretch.seconds)
        # Without steps there is no habit to go by, and a job that often waits would never show its power.
        worth_j = self._learn_power(stretch, sound if steps else learn, timed=bool(steps))
        timed = self._learn_time(stretch, steps, sound, worth_j)
        bound_s = (1 - timed) * stretch.bound_s
        self.booked += Account(
            elapsed_s=stretch.seconds,
            bound_s=bound_s,
            timed_bound_s=timed * stretch.bound_s,
            bound_j=worth_j * bound_s / max(stretch.busy_s, 1e-9),
            timed_s=timed * stretch.busy_s,
            untimed_s=(1 - timed) * stretch.busy_s,
        )
        suspect = self.time.suspicion or self.power.suspicion
        self._suspect_s = self._suspect_s + timed * stretch.bound_s if suspect else 0.0

    def _learn_power(self, stretch: Stretch, sound: bool, timed: bool) -> float:
        """Returns the energy that the stretch's busy time would have taken at the power as found."""
        metered, steady = stretch.metered, stretch.steady
        # Work without marks, such as validation, draws another power, but leaves what is known of the steps true.
        if timed != self._was_timed and self.time.informed:
            self._expect_other_power()
        self._was_timed = timed
        value = math.log(steady.power_w) if sound and steady.seconds >= LEAST_EVIDENCE_S else None
        evidence = Evidence(
            stretch.seconds,
            steady.row,
            value,
            # The edges of a pause blur into the samples beside it.
            amount=steady.seconds * (stretch.busy_s / stretch.seconds) ** 4,
            exposed_j=metered.knot_j,
            jump=self._power_jump,
        )
        if self.power.believes(evidence):
            self._power_jump = 0.0
        else:
            evidence.value = None
        self.power.add(evidence)
        if self.time.informed and not timed and self.power.suspicion > 1:
            self._expect_other_power()
        if not metered.seconds:
            return 0.0
        return stretch.busy_s / metered.seconds * float(metered.knot_j @ np.exp(-self.power.belief.curve()))

    def _expect_other_power(self) -> None:
        self._power_jump = UNKNOWN_LEVEL
        self.power.forgive()

    def _learn_time(self, stretch: Stretch, steps: float | None, sound: bool, worth_j: float) -> float:
        """Returns the share of the busy time that ordinary steps account for."""
        if not steps or stretch.busy_s <= 0:
            if self.time.informed:
                self.time.add(Evidence(stretch.seconds, stretch.knot_s, None, 0))
            return 0.0
        # The mean of a logarithm falls short of the logarithm of the mean by half the variance.
        value = math.log(stretch.seconds / steps) + min(self.time.noise / steps / 2, 0.1)
        doubt = (SWITCH_DOUBT_S * stretch.travel / stretch.seconds) ** 2
        row = stretch.knot_s / stretch.busy_s
        evidence = Evidence(stretch.seconds, row, value if sound else None, steps, doubt)
        if self.time.believes(evidence):
            timed, evidence.hint = 1.0, self._hint.read(stretch.traffic)
            self.lap_s, self.steps_per_s = stretch.seconds, steps / stretch.seconds
        else:
            evidence.value = None
            timed = min(1.0, steps * math.exp(self.time.expected(row)) / stretch.busy_s) if self.time.informed else 0.0
        evidence.exposed_s, evidence.exposed_j = stretch.knot_s * timed, row * worth_j * timed
        self.time.add(evidence)
        return timed

    def account(self) -> Account:
        lost_s = Uncertain(*self.time.belief.total(TIME))
        extra_j, extra_variance = self.time.belief.total(ENERGY)
        lower_j, lower_variance = self.power.belief.total(ENERGY)
        avoided_j = Uncertain(-lower_j - extra_j, lower_variance + extra_variance)
        # The laps that gave a change away already belonged to the next phase, where the curve says nothing.
        return self.booked + Account(lost_s=lost_s, avoided_j=avoided_j, bound_s=self._suspect_s * self.changed)
