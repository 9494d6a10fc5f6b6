"""The governor of an inference server: observations in, settings out. It never reads the system time or a device."""

import numpy as np

from wattsmith.core.objective import Metric
from wattsmith.core.observation import Observation
from wattsmith.core.serving import NO_TARGETS, Targets
from wattsmith.core.setting import Setting
from wattsmith.governor.knots import Array
from wattsmith.serving.candidates import Candidates
from wattsmith.serving.history import Mode
from wattsmith.serving.latency_budget import LatencyBudget
from wattsmith.serving.model import ServerModel
from wattsmith.serving.outlook import LoadState, Outlook
from wattsmith.serving.params import DEFAULTS, ServingParams
from wattsmith.serving.timing import TOKEN
from wattsmith.serving.work import Work

BUSY, IDLE = Mode.BUSY, Mode.IDLE


class ServerGovernor:
    """After each scrape it chooses two settings: one for while the GPUs are busy, and one for while they are idle.

    It keeps `budget`, a share of the mean latency, unless that is None, and any `targets`.
    """

    def __init__(
        self,
        candidates: Candidates,
        budget: float | None,
        targets: Targets = NO_TARGETS,
        metric: Metric = Metric.ENERGY,
        params: ServingParams = DEFAULTS,
    ) -> None:
        self.model = ServerModel(candidates, targets, params)
        self.decisions = 0
        self._candidates, self._metric, self._params = candidates, metric, params
        self._latency = None if budget is None else LatencyBudget(budget, self.model.delay, params.latency)
        self._choices: tuple[int, int] | None = None  # None holds the settings as found
        self._state = LoadState(0, 0, 0)  # at the last scrape
        self._scraped_s = -np.inf
        self._busy_intervals = self._since_found = 0
        self._idle_until_revisit = params.choice.warm_up  # idle intervals

    @property
    def slack_s(self) -> float | None:
        return self._latency.spare_s if self._latency else None

    def observe(self, now: Observation) -> Setting:
        """Take in what has happened at the last setting returned, and return the one to have from now on."""
        recorder, works = self.model.recorder, self.record(now)
        if works:
            self._choices = self._decide(works[-1], now.time_s)
        if not now.demand.has_metrics:
            self._choices = None
        if self._choices is None:
            recorder.switch(now.time_s, 0, Mode.HELD)
        elif now.idle and not (works and recorder.running):
            recorder.switch(now.time_s, self._choices[IDLE], Mode.IDLE)
        else:
            recorder.switch(now.time_s, self._choices[BUSY], Mode.BUSY)
        return self._candidates.settings[recorder.current]

    def record(self, now: Observation) -> list[Work]:
        """Learn and keep the account, without deciding anything."""
        self.model.recorder.add(now)
        works = []
        for interval in now.demand.intervals:
            if interval.to_s > self._scraped_s:
                self._scraped_s, work = interval.to_s, self.model.learn(interval, now.time_s)
                if work is None:
                    self._choices = None
                else:
                    self._count(work)
                    works.append(work)
        return works

    def _count(self, work: Work) -> None:
        if self._latency:
            self._latency.add(self._state, work.seconds, work.latency_s)
        if self.model.misses and self._is_overloaded(work):
            self.model.misses.overloaded += work.prefills
        if work.latency_s:
            self._busy_intervals += 1
            shares = work.decode_shares if work.decode_s else work.prefill_shares
            self._since_found = 0 if shares[0] > self._params.choice.found_share else self._since_found + 1
        elif not work.busy_s:
            as_found = self.model.recorder.current == 0
            self._idle_until_revisit = self._params.choice.idle_revisit if as_found else self._idle_until_revisit - 1

    def _decide(self, work: Work, now_s: float) -> tuple[int, int] | None:
        model, params, running = self.model, self._params.choice, work.interval.running
        token_rate, gap_s = model.traffic.next_token_rate, model.recorder.gap_s(now_s)
        states = LoadState(max(running, 1), token_rate, 0), LoadState(0, token_rate, 1 / gap_s)
        self._state = states[BUSY if running else IDLE]
        if self._busy_intervals < params.warm_up or model.counterfactual is None:
            return None
        self.decisions += 1
        if self._is_overloaded(work) or not model.explained:
            return None

        ahead = model.outlook(np.array(states))
        scores = self._scores(ahead, states[BUSY], work, gap_s)
        if model.misses:
            rises = ahead.added_rate / np.array([[states[BUSY].running], [model.mean_latency_s / gap_s]])
            within = model.misses.within_targets(model.counterfactual, ahead, rises, scores)
            scores = np.where(within, scores, np.inf)
        if self._choices:
            scores[(BUSY, IDLE), self._choices] -= params.min_gain * ahead.power_w[:, 0]
        if self._one_setting:
            idle_share = model.counterfactual.idle_share
            if idle_share > params.min_idle_share:
                scores[BUSY] += idle_share / (1 - idle_share) * scores[IDLE]
            revisit = self._is_revisit_due() or (self._idle_until_revisit <= 0 and not work.busy_s)
            both = 0 if revisit else int(scores[BUSY].argmin())
            return both, both
        busy, idle = scores.argmin(axis=1).tolist()
        if self._is_revisit_due():
            busy = 0
        if gap_s < params.min_idle_s and np.isfinite(scores[IDLE, busy]):
            idle = busy
        return busy, 0 if self._idle_until_revisit <= 0 else idle

    def _scores(self, ahead: Outlook, busy: LoadState, work: Work, gap_s: float) -> Array:
        """Power, plus the latency added at the price of a Lagrange multiplier. Infinite for what is not allowed."""
        model, log_ratios = self.model, self._candidates.log_ratios
        allowed = np.isfinite(ahead.added_rate)
        allowed[BUSY] &= log_ratios <= log_ratios[model.times.timed].max(initial=0) + self._params.choice.stride
        # Energy times latency to a power puts a price on latency even where the budget does not.
        multiplier = max((self._metric.time_exponent - 1) * float(ahead.power_w[BUSY, 0]) / busy.running, 1e-9)
        if self._latency:
            multiplier = max(
                multiplier, self._latency.multiplier(model.outlook(self._latency.states), self._one_setting)
            )
            allowed &= self._latency.affords(ahead.added_rate, busy.running, work.seconds + work.late_s, gap_s)
            max_s, token_s = self._latency.max_passed_on_s(model.mean_latency_s), model.times.values[TOKEN]
            allowed[BUSY] &= model.burstiness**2 * work.seconds * (1 - token_s[0] / token_s) <= max_s
            allowed[IDLE] &= ahead.wake_delay_s[IDLE] <= max_s
        allowed[:, 0] = True
        return np.where(allowed, ahead.power_w + multiplier * ahead.added_rate, np.inf)

    @property
    def _one_setting(self) -> bool:
        """Of a short request, it could not be told whether it had run at the busy or at the idle setting."""
        return self.model.mean_latency_s < self._params.choice.min_latency_s

    def _is_overloaded(self, work: Work) -> bool:
        prefill_s = work.prefill_tokens * self.model.times.values[TOKEN, 0]
        return work.interval.waiting > 0 or prefill_s > self._params.traffic.overload * work.seconds

    def _is_revisit_due(self) -> bool:
        """Every slowdown is measured from the settings as found, and the work drifts."""
        first, most = self._params.choice.revisit
        return self._since_found >= min(first + self._params.choice.revisit_growth * self._busy_intervals, most)
