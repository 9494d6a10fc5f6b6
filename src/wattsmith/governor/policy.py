"""The governor: observations in, settings out."""

import math

from wattsmith.core.objective import Objective
from wattsmith.core.observation import Observation
from wattsmith.core.setting import AS_FOUND, Offer, Setting
from wattsmith.governor.account import Account
from wattsmith.governor.choice import choose
from wattsmith.governor.forecast import Situation, by_clock_ratio, by_marks
from wattsmith.governor.ladder import TOP, Ladder
from wattsmith.governor.phase import Phase
from wattsmith.governor.stretch import Tick
from wattsmith.progress.pacer import Lap, Pacer

FIRST_LOOK_S = 0.7  # busy time at the settings as found, before a phase is steered
TAKES_HOLD_S = 0.5  # the longest that a switch has been measured to take (arXiv 2502.20075)
LEAST_HOLD_S = 1.5  # rapid switching has been seen to delay collectives
SWITCH_COST_S = 0.001  # charged for each; an allowance, not a measurement
UNEXPECTED_DEPTH = 0.05  # a clock this far below the forecast is acted on at once
LONGEST_SILENCE_S = 10.0  # between observations: beyond it the machine slept, or we were stopped


class Governor:
    def __init__(self, offer: Offer, objective: Objective) -> None:
        self.setting = AS_FOUND
        self.settling = False  # a switch is under way, and the next observation is wanted soon, to time it
        self.phases = 0
        self.spare_s = 0.0  # the budget in hand at the last decision, on a pessimistic view
        self._offer, self._objective = offer, objective
        self._pacer = Pacer()
        self._past = Account()
        self._phase: Phase | None = None
        self._looked_s = self._looked_j = 0.0
        self._last_s: float | None = None
        self._position = self._switched_from = TOP
        self._on_mark = False  # whether the open stretch began on a mark
        self._marked = False  # whether the last decision rested on marks
        self._switched_s = self._linger_s = self._review_s = -math.inf
        self._expected_depth = 0.0

    def observe(self, now: Observation) -> Setting:
        """Take in what has happened at the last setting returned, and return the one to have from now on."""
        seconds = 0.0 if self._last_s is None else now.time_s - self._last_s
        self._last_s = now.time_s
        lap = self._pacer.add(now.marks, self._lap_s)
        if self._phase is None:
            self._first_look(now, seconds)
        elif seconds > LONGEST_SILENCE_S:
            self._phase.open.add(Tick(None, self._position, self._position), seconds=LONGEST_SILENCE_S)
            self.start_over()
        elif seconds > 0:
            self._follow(self._phase, now, seconds, lap)
        return self.setting

    def start_over(self, offer: Offer | None = None) -> None:
        """Keep the account, forget the curves, and go back to the settings as found."""
        if self._phase is not None:
            self._phase.close(None, learn=False)
            self._past += self._phase.account()
        self._offer = self._offer if offer is None else offer
        self._switch(AS_FOUND)
        self._phase, self._position = None, TOP
        self._on_mark = self.settling = False
        self._looked_s = self._looked_j = 0.0

    def count_afresh(self) -> None:
        """The marks come from another source from now on."""
        self._pacer, self._on_mark = Pacer(), False
        if self._phase is not None and self._phase.time.informed:
            self.start_over()

    def account(self) -> Account:
        return self._past if self._phase is None else self._past + self._phase.account()

    @property
    def _lap_s(self) -> float:
        """Laps are short while there is much to learn, and lengthen so that a long job is seldom disturbed."""
        age_s = self._phase.age_s if self._phase and not self._phase.in_doubt else 0.0
        return min(0.7 + age_s / 30, 1.6) + min(age_s / 400, 5)

    def _first_look(self, now: Observation, seconds: float) -> None:
        self._past += Account(elapsed_s=min(seconds, LONGEST_SILENCE_S))
        if now.idle or not now.power_w or now.time_s - self._switched_s < TAKES_HOLD_S:
            return
        self._looked_s += seconds
        self._looked_j += seconds * now.power_w
        if self._looked_s >= FIRST_LOOK_S:
            self._phase = Phase(Ladder(self._offer, now, self._looked_j / self._looked_s), _traffic(now))
            self.phases += 1
            self._linger_s, self._review_s = -math.inf, math.inf

    def _follow(self, phase: Phase, now: Observation, seconds: float, lap: Lap | None) -> None:
        tick = self._locate(phase, now)
        flowing = self._pacer.flowing(now.time_s)
        late_s = min(max(now.time_s - lap.end_s, 0), seconds) if lap else 0.0
        phase.open.add(tick, seconds - late_s)
        ended = lap is not None or (not flowing and phase.open.seconds >= self._lap_s)
        if ended:
            phase.close(lap.steps if lap and self._on_mark else None)
            self._on_mark = lap is not None
        phase.open.add(tick, late_s)

        since_switch_s = now.time_s - self._switched_s
        overshot = since_switch_s >= TAKES_HOLD_S and tick.after.clock_depth > self._expected_depth + UNEXPECTED_DEPTH
        marked = flowing and self._on_mark and phase.time.informed
        lingering = now.time_s < self._linger_s and marked == self._marked and not phase.in_doubt
        due = (ended and since_switch_s >= LEAST_HOLD_S and not lingering) or overshot or now.time_s >= self._review_s
        if phase.changed:
            self.start_over()
        elif due and phase.power.informed and not now.idle:
            self._decide(phase, now.time_s, marked)

    def _locate(self, phase: Phase, now: Observation) -> Tick:
        """Where the GPUs have been since the last observation, by the clocks that they achieved."""
        before, steady = self._position, not self.settling
        held = now.time_s - self._switched_s >= TAKES_HOLD_S
        # Sensors lag, so a switch is over one observation after the clocks are seen to move.
        self.settling &= not held and not before.apart_from(self._switched_from)
        if now.idle:
            return Tick(now.power_w, before, before, idle=True)
        self._position = TOP if held and self.setting == AS_FOUND else phase.ladder.position(self.setting, now)
        if held:
            phase.ladder.note(self.setting, now, self._position)
            if self._position.level == 0 and (traffic := _traffic(now)) is not None:
                phase.open.traffic.append(traffic)
        else:
            phase.open.travel += abs(self._position.clock_depth - before.clock_depth)
        return Tick(now.power_w, before, self._position, steady=steady)

    def _decide(self, phase: Phase, now_s: float, marked: bool) -> None:
        rungs = phase.ladder.rungs()
        hold_s = max(self._lap_s, 1.2 * LEAST_HOLD_S, phase.lap_s if marked else 0)
        current = rungs.find(self.setting)
        situation = Situation(phase, rungs, self._past + phase.booked, self._objective, current, hold_s)
        ahead = by_marks(situation) if marked else by_clock_ratio(situation)
        self.spare_s = ahead.spare_s
        chosen, linger_s = choose(situation, ahead, marked)
        self._expected_depth = float(rungs.clock_depths[chosen])
        self._linger_s, self._marked = now_s + linger_s, marked
        self._review_s = self._linger_s + 1.5 * hold_s + 0.5
        self._switch(rungs.setting(chosen))

    def _switch(self, setting: Setting) -> None:
        if setting != self.setting:
            self.setting, self.settling = setting, True
            self._switched_s, self._switched_from = self._last_s or 0.0, self._position
            self._past += Account(bound_s=SWITCH_COST_S)


def _traffic(now: Observation) -> float | None:
    return max((gpu.mem_utilisation for gpu in now.gpus if gpu.mem_utilisation is not None), default=None)
