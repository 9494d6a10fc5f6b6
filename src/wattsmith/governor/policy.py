"""The governor: observations in, settings out."""

import math

from wattsmith.core.objective import Objective
from wattsmith.core.observation import Observation
from wattsmith.core.setting import AS_FOUND, Offer, Setting
from wattsmith.governor import choice
from wattsmith.governor.account import Account
from wattsmith.governor.ladder import TOP, Ladder, Position
from wattsmith.governor.phase import Phase
from wattsmith.progress.pacer import Lap, Pacer

FIRST_LOOK_S = 1.0  # busy time at the settings as found, before a phase is steered
TAKES_HOLD_S = 0.5
LEAST_HOLD_S = 1.5  # rapid switching has been seen to delay collectives
SWITCH_COST_S = 0.001
UNEXPECTED_DEPTH = 0.05
LONGEST_SILENCE_S = 10.0  # between observations: beyond it the machine slept, or we were stopped
LAP0, LAP1 = 0.7, 1.6


class Governor:
    def __init__(self, offer: Offer, objective: Objective) -> None:
        self.setting = AS_FOUND
        self.phases = 0
        self._offer, self._objective = offer, objective
        self._pacer = Pacer()
        self._past = Account()
        self._phase: Phase | None = None
        self._look: list[tuple[float, Observation]] = []
        self._last_s: float | None = None
        self._position = TOP
        self._on_mark = False  # whether the open stretch began on a mark
        self._switched_s = self._review_s = -math.inf
        self._expected_depth = 0.0

    def observe(self, now: Observation) -> Setting:
        """Take in what has happened at the last setting returned, and return the one to have from now on."""
        seconds = 0.0 if self._last_s is None else now.time_s - self._last_s
        self._last_s = now.time_s
        lap = self._pacer.add(now.marks, self._lap_s)
        if self._phase is None:
            self._first_look(now, seconds)
        elif seconds > LONGEST_SILENCE_S:
            self._phase.pass_busy(LONGEST_SILENCE_S, None, self._position, self._position)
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
        self._phase, self._look, self._on_mark, self._position = None, [], False, TOP
        self._switch(AS_FOUND)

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
        age_s = self._phase.age_s if self._phase else 0.0
        return min(LAP0 + age_s / 30, LAP1) + min(age_s / 400, 5)

    def _first_look(self, now: Observation, seconds: float) -> None:
        self._past += Account(elapsed_s=min(seconds, LONGEST_SILENCE_S))
        if now.idle or not now.power_w or seconds <= 0 or now.time_s - self._switched_s < TAKES_HOLD_S:
            return
        self._look.append((seconds, now))
        busy_s = sum(seconds for seconds, _ in self._look)
        if busy_s < FIRST_LOOK_S:
            return
        power_w = sum(seconds * (seen.power_w or 0) for seconds, seen in self._look) / busy_s
        self._phase = Phase(Ladder(self._offer, now, power_w), _traffic(now))
        self.phases += 1
        self._review_s = math.inf

    def _follow(self, phase: Phase, now: Observation, seconds: float, lap: Lap | None) -> None:
        before, settled = self._position, now.time_s - self._switched_s >= TAKES_HOLD_S
        if not now.idle:
            at_rest = self.setting == AS_FOUND and settled
            self._position = TOP if at_rest else phase.ladder.position(self.setting, now)
            if settled:
                phase.ladder.note(self.setting, now, self._position)
                if self._position.level == 0 and (traffic := _traffic(now)) is not None:
                    phase.open.traffic.append(traffic)
            else:
                phase.open.travel += abs(self._position.clock_depth - before.clock_depth)
        flowing = self._pacer.flowing(now.time_s)
        late_s = min(max(now.time_s - lap.end_s, 0), seconds) if lap else 0.0
        self._pass(phase, now, seconds - late_s, before)
        ended = lap is not None or (not flowing and phase.open.seconds >= self._lap_s)
        if ended:
            phase.close(lap.steps if lap and self._on_mark else None)
            self._on_mark = lap is not None
        self._pass(phase, now, late_s, before)

        overshot = settled and self._position.clock_depth > self._expected_depth + UNEXPECTED_DEPTH
        held = now.time_s - self._switched_s >= LEAST_HOLD_S
        if phase.changed:
            self.start_over()
        elif phase.power.informed and not now.idle and ((ended and held) or overshot or now.time_s >= self._review_s):
            self._decide(phase, now.time_s, flowing and self._on_mark)

    def _pass(self, phase: Phase, now: Observation, part_s: float, before: Position) -> None:
        if now.idle:
            phase.pass_idle(part_s)
        elif part_s > 0:
            phase.pass_busy(part_s, now.power_w, before, self._position)

    def _decide(self, phase: Phase, now_s: float, marked: bool) -> None:
        rungs = phase.ladder.rungs()
        marked = marked and phase.time.informed and phase.time.knows_noise
        hold_s = max(self._lap_s, LEAST_HOLD_S + 0.3, phase.lap_s if marked else 0)
        current = rungs.settings.index(self.setting) if self.setting in rungs.settings else None
        situation = choice.Situation(phase, rungs, self._past + phase.booked, self._objective, current, hold_s)
        chosen = choice.by_marks(situation) if marked else choice.by_clock_ratio(situation)
        self._expected_depth = float(rungs.clock_depths[chosen])
        self._review_s = now_s + 1.5 * hold_s + 0.5
        self._switch(rungs.settings[chosen])

    def _switch(self, setting: Setting) -> None:
        if setting != self.setting:
            self.setting, self._switched_s = setting, self._last_s or 0.0
            self._past += Account(bound_s=SWITCH_COST_S)


def _traffic(now: Observation) -> float | None:
    return max((gpu.mem_utilisation for gpu in now.gpus if gpu.mem_utilisation is not None), default=None)
