"""The governor: observations in, settings out."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from wattsmith.core.keepalive import REMINDER_S, SILENCE_S
from wattsmith.core.lesson import Lesson
from wattsmith.core.objective import Objective
from wattsmith.core.observation import Activity, Observation
from wattsmith.core.setting import AS_FOUND, Setting, SupportedSettings
from wattsmith.governor.account import BLIND_SD, Account, Uncertain
from wattsmith.governor.choice import choose, choose_to_hold
from wattsmith.governor.forecast import Situation, by_clock_ratio, by_curve
from wattsmith.governor.hunch import Guide
from wattsmith.governor.ladder import TOP, Ladder
from wattsmith.governor.listening import Listening
from wattsmith.governor.phase import GRACE, SWITCH_DOUBT_S, Phase
from wattsmith.governor.priors import POWER
from wattsmith.governor.recall import Recall
from wattsmith.governor.stretch import Tick
from wattsmith.governor.switching import SwitchTimer
from wattsmith.progress.lock import Clocks, Periods
from wattsmith.progress.pacer import Lap, Pacer
from wattsmith.progress.reading import Sign
from wattsmith.progress.telemetry import Telemetry

FIRST_LOOK_S = 0.7  # busy time at the settings as found, before a phase is steered
MIN_HOLD_S = 1.5  # rapid switching has been seen to delay collectives
SWITCH_COST_S = 0.001  # charged for each; an allowance, not a measurement
UNEXPECTED_DEPTH = 0.05  # a clock this far below the forecast is acted on at once
MAX_SILENCE_S = SILENCE_S - REMINDER_S  # between observations: beyond it the keeper may have restored the GPUs
STOPPED_POWER = 0.6  # of the expected power: below it over a silence, the job was stopped too
FIRST_MARK_S = 10.0  # a mark this early in a phase is of the work that it began with


class Governor:
    def __init__(
        self,
        supported: SupportedSettings,
        objective: Objective,
        lessons: Sequence[Lesson] = (),
        guide: Guide = lambda _: None,
    ) -> None:
        self.setting = AS_FOUND
        self.settling = False  # a switch is under way, and the next observation is wanted soon, to time it
        self.phases = self.decisions = 0
        self.spare_s = 0.0  # the budget in hand at the last decision, on a pessimistic view
        self.recall = Recall(lessons)
        self._supported, self._objective, self._guide = supported, objective, guide
        self._pacer, self._periods = Pacer(), Periods()
        self._past = Account()
        self._phase: Phase | None = None
        self._changing: Phase | None = None  # the last one, while the laps between the two await their price
        self._telemetry: Telemetry | None = None  # only in a phase without marks
        self._reads_telemetry = True
        self._seconds_at: Counter[Setting] = Counter()  # in this phase
        self._looked_s = self._looked_w = self._found_w = self._untimed_bound_s = 0.0
        self._looks: list[Observation] = []  # at work as found, before a phase
        self._last_s: float | None = None
        self._position = self._switched_from = TOP
        self._on_mark = False  # whether the open stretch began on a mark
        self._basis: tuple[bool, ...] = (False,)  # what the last decision rested on. First, whether speed was known.
        self._timer = SwitchTimer()
        self._lagged = False  # at the last observation, the clocks had yet to follow a switch
        self._ladder: Ladder | None = None  # of the last phase
        self._steps: float | None = None  # by the last mark
        self._linger_s = self._review_s = -math.inf
        self._listening = Listening()
        self._expected_depth = 0.0
        self._asked_depth = 0.0  # of whichever clock the last decision lowered most
        self._delay_s = 0.0  # until the last switch had reached every node

    @property
    def switch_s(self) -> float:
        """How long a setting takes to hold, once it is written."""
        return self._timer.switch_s

    @property
    def wants_history(self) -> bool:
        return self._telemetry is not None

    @property
    def wants_counters(self) -> bool:
        return self._telemetry is not None and self._telemetry.wants_counters

    def observe(self, now: Observation) -> Setting:
        """Take in what has happened at the last setting returned, and return the one to have from now on."""
        seconds = 0.0 if self._last_s is None else now.time_s - self._last_s
        self._last_s = now.time_s
        self._timer.observe(now)
        if self._phase and seconds > MAX_SILENCE_S:
            self._book_silence(self._phase, now, seconds)
            seconds = 0.0
        self._steps = now.step_events[-1][1] if now.step_events else self._steps
        lap = self._pacer.add(now.step_events, self._lap_s)
        if self._phase and self._unmarked(now.time_s) != (self._telemetry is not None):
            self._change_signal(self._phase)
        if self._phase is None:
            self._first_look(now, seconds)
        elif seconds > 0:
            self._follow(self._phase, now, seconds, lap)
        return self.setting

    def _book_silence(self, phase: Phase, now: Observation, seconds: float) -> None:
        """We were stopped, and the job perhaps with us. The setting stood until the keeper gave up on us."""
        rungs = phase.ladder.rungs()
        rung = rungs.find(self.setting)  # its switch may not have been seen
        if rung is None:
            rung = int(abs(rungs.clock_depths - self._position.clock_depth).argmin())
        power_w = math.exp(phase.power.expected(POWER, rungs.power_rows[rung])[0]) if phase.power.informed else None
        if self._steps is not None and not self._telemetry and (step_s := phase.step_as_found_s()):
            steps = now.step_events[-1][1] - self._steps if now.step_events else 0
            worked_s = min(seconds, max(steps, 0) * step_s * math.exp(self._asked_depth))
        elif now.power_w and power_w and now.power_w < STOPPED_POWER * power_w:
            worked_s = 0.0
        else:
            worked_s = seconds
        held_s = min(worked_s, SILENCE_S - REMINDER_S / 2)
        at, limit_w = rungs.position(rung), self.setting.power_limit_w
        if limit_w and limit_w not in dict(phase.ladder.responses()):  # the clock may have fallen as far as the power
            at = replace(at, clock_depth=max(at.clock_depth, at.knob_depth - phase.ladder.headroom))
        self._book_untimed(phase, Tick(power_w, at, at), held_s)
        self.credit(worked_s - held_s)
        self.start_over(as_before=True)

    def drift(self, now: Observation, setting: Setting) -> None:
        """Steering has stopped, but the GPUs have stayed at `setting` since the last observation, for all we know."""
        seconds = max(now.time_s - (self._last_s or now.time_s), 0.0)
        self._last_s = max(now.time_s, self._last_s or 0.0)
        if not self._ladder or now.idle:
            self.credit(seconds)
            return
        at = self._ladder.position(setting, now, None)
        if self._phase:
            self._book_untimed(self._phase, Tick(now.power_w, at, at), seconds)
        else:
            self.credit(seconds, -math.expm1(-max(at.clock_depth, self._ladder.mem_depths[at.level])))

    def _book_untimed(self, phase: Phase, tick: Tick, seconds: float) -> None:
        """The curve prices such time, but the job may have changed meanwhile, so the estimate is widened."""
        bound_s = phase.open.bound_s
        phase.open.add(tick, seconds)
        before_s, self._untimed_bound_s = self._untimed_bound_s, self._untimed_bound_s + phase.open.bound_s - bound_s
        if self._basis[0]:
            self._past += Account(lost_s=Uncertain(0.0, BLIND_SD**2 * (self._untimed_bound_s**2 - before_s**2)))

    def start_over(self, supported: SupportedSettings | None = None, as_before: bool = False) -> None:
        """Keep the account, put the curves by, and go back to the settings as found.

        `as_before` says that nothing in the job is the cause, so that it has gone on to the last as it was.
        """
        phase, self._phase = self._phase, None
        if phase is not None:
            trusted = not (self._telemetry and self._telemetry.misled)
            phase.end(as_before and self._basis[0])
            self._past += phase.account(trusted)
            self._changing = phase if trusted and phase.changed else None
            self.recall.file(phase, self._seconds_at, trusted)
        self._supported = self._supported if supported is None else supported
        self._switch(AS_FOUND)
        self._telemetry, self._position = None, TOP
        self._on_mark = self.settling = False
        self._looked_s = self._looked_w = 0.0
        self._looks = []

    def count_afresh(self) -> None:
        """The marks come from another source from now on."""
        self._pacer, self._on_mark = Pacer(), False
        if self._phase is not None and self._phase.time.informed and not self._telemetry:
            self.start_over()

    def credit(self, seconds: float, lost_share: float = 0.0) -> None:
        """The job has had its GPUs for this long unobserved, and lost at most that share of it."""
        bound_s = lost_share * seconds
        self._past += Account(elapsed_s=seconds, bound_s=bound_s, bound_j=bound_s * self._found_w)

    def written(self, seconds: float) -> None:
        """The last setting took this long to write."""
        self._timer.written_s += seconds

    def delay(self, seconds: float) -> None:
        """The last switch reached some nodes this much later than it was decided."""
        self._delay_s = seconds
        self.written(seconds)

    def lose_sight(self, now_s: float) -> float:
        """Some GPUs cannot be observed. Returns the share of each second that they can cost while they stay as set."""
        depth = 0.0
        if self._phase:
            depth = max(self._position.clock_depth, self._phase.ladder.mem_depths[self._position.level])
            depth = max(depth, self._asked_depth * (self.setting != AS_FOUND))
        lost_share = -math.expm1(-depth)
        self.credit(0.0 if self._last_s is None else now_s - self._last_s, lost_share)
        self._last_s = now_s
        self.start_over(as_before=True)
        return lost_share

    def take_up(self, now_s: float, supported: SupportedSettings, objective: Objective) -> None:
        """Observe again from now on. The time until now has been credited."""
        self._last_s, self._objective = now_s, objective
        self.start_over(supported)

    def shun_telemetry(self) -> None:
        """The job is several that go at their own speeds, and their sum says nothing of the slowest."""
        self._reads_telemetry = False

    def account(self) -> Account:
        return self._past if self._phase is None else self._past + self._phase.account()

    @property
    def _lap_s(self) -> float:
        """Laps are short while there is much to learn, and lengthen so that a long job is seldom disturbed."""
        age_s = self._phase.age_s if self._phase and not self._phase.in_doubt else 0.0
        return min(0.7 + age_s / 30, 1.6) + min(age_s / 400, 5)

    def _unmarked(self, now_s: float) -> bool:
        return self._reads_telemetry and self._pacer.silent(now_s)

    def _change_signal(self, phase: Phase) -> None:
        """Marks have begun or ceased, and what went before may have been other work."""
        if self._telemetry and phase.age_s < FIRST_MARK_S and not phase.time.knows(Sign.PACE):
            self._telemetry, self._linger_s, self._review_s = None, -math.inf, math.inf
            phase.lead, phase.credit.granted = None, False
        else:
            self.start_over()

    def _first_look(self, now: Observation, seconds: float) -> None:
        self._past += Account(elapsed_s=min(seconds, MAX_SILENCE_S))
        if now.idle or not now.power_w or not self._timer.holds(now.time_s):
            return
        self._looked_s += seconds
        self._looks.append(now)
        self._looked_w = max(self._looked_w, now.power_w)  # the first of them may hold some idling
        if self._looked_s >= FIRST_LOOK_S:
            ladder, self._found_w = Ladder(self._supported, self._looks, self._looked_w), self._looked_w
            self._ladder = ladder
            self._phase = Phase(ladder, _busiest(now), self._looked_w / len(now.gpus), self._guide)
            self._telemetry = Telemetry(self._periods, now.time_s) if self._unmarked(now.time_s) else None
            self.phases += 1
            self._seconds_at = Counter()
            self._linger_s, self._review_s, self._listening = -math.inf, math.inf, Listening()

    def _follow(self, phase: Phase, now: Observation, seconds: float, lap: Lap | None) -> None:
        tick, telemetry = self._locate(phase, now), self._telemetry
        self._seconds_at.update({self.setting: seconds})
        if telemetry:
            ended = self._read_telemetry(phase, telemetry, now, tick, seconds)
            timed = phase.lead is not None and phase.unread <= GRACE
        else:
            ended = self._read_marks(phase, now, tick, seconds, lap)
            timed = self._pacer.flowing(now.time_s) and self._on_mark and phase.lead is not None
        if phase.changed or (telemetry and telemetry.misled):
            self.start_over()
            return
        if ended:
            self.recall.review(phase)
            self._settle_change(phase)

        basis = (timed, bool(telemetry and telemetry.locked), phase.credit.granted, phase.lesson is None)
        overshot = self._timer.holds(now.time_s) and tick.after.clock_depth > self._expected_depth + UNEXPECTED_DEPTH
        lingering = now.time_s < self._linger_s and basis == self._basis and not phase.in_doubt
        due = (ended and self._has_stayed(now.time_s) and not lingering) or overshot or now.time_s >= self._review_s
        # The first steps are timed as found, which is worth more than a blind start.
        first_lap = not telemetry and phase.lead is None and phase.age_s < FIRST_MARK_S and self._on_mark
        ready = phase.power.informed and not (now.idle or self._timer.pending)
        if due and ready and not (first_lap and self.setting == AS_FOUND):
            self._basis = basis
            self._decide(phase, now.time_s, timed)

    def _has_stayed(self, now_s: float) -> bool:
        return now_s - self._timer.written_s >= MIN_HOLD_S + self._timer.excess_s

    def _settle_change(self, phase: Phase) -> None:
        before = self._changing
        if before and (new_s := phase.step_as_found_s()) and (old_s := before.step_as_found_s()):
            self._changing = None
            self._past += Account(bound_s=-before.suspects.refund_s(old_s, new_s))

    def _read_marks(self, phase: Phase, now: Observation, tick: Tick, seconds: float, lap: Lap | None) -> bool:
        """Returns whether a lap ended."""
        late_s = min(max(now.time_s - lap.end_s, 0), seconds) if lap else 0.0
        phase.open.add(tick, seconds - late_s)
        ended = lap is not None or (not self._pacer.flowing(now.time_s) and phase.open.seconds >= self._lap_s)
        if ended:
            phase.close(lap.steps if lap and self._on_mark else None)
            self._on_mark = lap is not None
        phase.open.add(tick, late_s)
        return ended

    def _read_telemetry(self, phase: Phase, telemetry: Telemetry, now: Observation, tick: Tick, seconds: float) -> bool:
        phase.open.add(tick, seconds)
        telemetry.add(now, steady=tick.steady or (tick.idle and not self.settling))
        held = self._has_stayed(now.time_s)
        if not (held and phase.open.seconds >= self._lap_s and telemetry.steady_s >= telemetry.needs_s):
            return False
        clocks = Clocks(self._position.clock_depth, phase.ladder.mem_depths[self._position.level])
        phase.close_unmarked(telemetry.read(clocks, phase.paused), telemetry.saturation.holds)
        return True

    def _locate(self, phase: Phase, now: Observation) -> Tick:
        """Where the GPUs have been since the last observation, by the clocks that they achieved."""
        before, steady = self._position, not self.settling
        held = self._timer.holds(now.time_s)
        # Sensors lag, so a switch is over one observation after the clocks are seen to move.
        self.settling &= not held and (self._lagged or not before.apart_from(self._switched_from))
        self._lagged = self._timer.pending
        if now.idle:
            return Tick(now.power_w, before, before, idle=True)
        self._position = (
            TOP
            if held and self.setting == AS_FOUND
            else phase.ladder.position(self.setting, now, self._timer.ceiling_mhz)
        )
        if held:
            phase.ladder.note(self.setting, now, self._position)
            if self._position.level == 0 and (traffic := _busiest(now).mem_utilisation) is not None:
                phase.open.traffic.append(traffic)
        else:
            blur = 1 + self._delay_s / 2 / SWITCH_DOUBT_S  # the nodes switched one after another
            phase.open.travel += blur * abs(self._position.clock_depth - before.clock_depth)
        return Tick(now.power_w, before, self._position, steady=steady)

    def _decide(self, phase: Phase, now_s: float, timed: bool) -> None:
        self.decisions += 1
        rungs, telemetry = phase.ladder.rungs(), self._telemetry
        lap_s = telemetry.needs_s + self.switch_s if telemetry else phase.lap_s if timed else 0
        hold_s = max(self._lap_s, 1.2 * MIN_HOLD_S, lap_s) + self._delay_s + self._timer.excess_s
        current = rungs.find(self.setting)
        situation = Situation(phase, rungs, self._past + phase.booked, self._objective, current, hold_s)
        ahead = by_curve(situation) if timed else by_clock_ratio(situation)
        self.spare_s = ahead.spare_s
        searching = telemetry if telemetry and not telemetry.locked else None
        chosen: int | None
        if searching and self._listening.begins(phase):
            # Power that swings is likely to give a period, whose first reading is wanted as found.
            baseline = searching.swings and not phase.lesson and phase.age_s < FIRST_MARK_S
            chosen, linger_s = 0 if baseline else choose_to_hold(situation, ahead), 0.0
        elif searching and self._listening.goes_on(phase):
            chosen, linger_s = current, 0.0
            if chosen is None or (chosen and not ahead.safe[chosen]):
                chosen = choose_to_hold(situation, ahead)
        else:
            chosen, linger_s = choose(situation, ahead, timed)
        self._expected_depth = float(rungs.clock_depths[chosen])
        self._asked_depth = max(self._expected_depth, float(rungs.mem_depths[chosen]))
        self._linger_s = now_s + linger_s
        self._review_s = self._linger_s + 1.5 * hold_s + 0.5
        self._switch(rungs.setting(chosen))

    def _switch(self, setting: Setting) -> None:
        if setting != self.setting:
            self._timer.begin(self._last_s or 0.0, self.setting, setting)
            self._lagged = self._timer.pending
            self.setting, self.settling, self._switched_from = setting, True, self._position
            self._past += Account(bound_s=SWITCH_COST_S)


def _busiest(now: Observation) -> Activity:
    return max(now.gpus, key=lambda gpu: -1 if gpu.mem_utilisation is None else gpu.mem_utilisation)
