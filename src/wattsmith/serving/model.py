"""All that has been learnt of a server, and the account of what steering has done to it."""

import math

import numpy as np

from wattsmith.core.serving import ServerInterval, Targets
from wattsmith.governor.account import Uncertain
from wattsmith.governor.knots import Array
from wattsmith.serving.account import ServerAccount
from wattsmith.serving.candidates import Candidates
from wattsmith.serving.counterfactual import Counterfactual
from wattsmith.serving.delay import Delay
from wattsmith.serving.miss_budget import MissBudget
from wattsmith.serving.outlook import Outlook, outlook
from wattsmith.serving.params import ServingParams
from wattsmith.serving.power import DECODING, IDLING, PREFILLING, Powers
from wattsmith.serving.recorder import Recorder
from wattsmith.serving.timing import PASS, TOKEN, PassTimes
from wattsmith.serving.traffic import Mean, Traffic
from wattsmith.serving.work import Work, work_of


class ServerModel:
    def __init__(self, candidates: Candidates, targets: Targets, params: ServingParams) -> None:
        self._rng, self._params = np.random.default_rng(0), params
        self.recorder = Recorder(candidates, self._rng, params.traffic)
        self.times, self.powers = PassTimes(candidates, params.model), Powers(candidates, params.model)
        self.traffic, self.delay = Traffic(params), Delay(self.times, params)
        self.misses = None
        if any(targets):
            self.misses = MissBudget(targets, candidates.log_ratios, params.model.chunk_tokens, params.misses)
        self.counterfactual: Counterfactual | None = None  # of the latest requests
        self.explained = True  # the metrics account for the work of the GPUs
        self._metered_busy_s = self._silent_busy_s = 0.0
        self._last: ServerInterval | None = None
        self.burstiness = 0.0
        self._lone_share = 1.0
        self._unreplayed, self._replay_s = False, -math.inf
        self._latency_s = Mean(params.traffic.min_requests)
        self._surplus = 0  # of the replayed requests, how many can be forgotten
        self._added_s = self._prolonged_j = 0.0

    def learn(self, interval: ServerInterval, now_s: float) -> Work | None:
        """None for an interval whose start is not known."""
        recorder = self.recorder
        before, self._last, recorder.running = self._last, interval, interval.running
        if interval.from_s is None or before is None or not len(recorder.history.rows):
            return None
        work = work_of(interval, interval.from_s, before, recorder.history, self._rng, self._params.model)
        self._check_explained(work)
        self.traffic.add(work)
        self._latency_s.add(work.latency_s, work.prefills)
        self.delay.add(work, self.times.learn(work))
        if self.misses:
            rise = self._added_s / max(self.delay.latency_s - self._added_s, 1e-9)
            self.misses.add(work, rise, self.times.curves.ratios[TOKEN])
        self._unreplayed |= work.latency_s > 0
        due = now_s >= self._replay_s or not interval.running  # an idle server's account must be up to date
        if due and self._unreplayed and len(self.traffic.arrivals_s):
            self._replay(now_s)
        self._learn_power(work, now_s)
        return work

    def _check_explained(self, work: Work) -> None:
        """The GPUs may work on something that the page leaves out, or its counters may have stalled."""
        params, interval = self._params.traffic, work.interval
        self._silent_busy_s = 0.0 if work.latency_s or work.prefills else self._silent_busy_s + work.busy_s
        max_silent_s = params.max_silent_s
        if interval.running and not interval.reporting.live_decode:
            max_silent_s = max(params.max_silent_answer[0], params.max_silent_answer[1] * self.mean_latency_s)
        self.explained = self._silent_busy_s <= max_silent_s
        if self.explained:
            self._metered_busy_s += work.busy_s

    def _replay(self, now_s: float) -> None:
        self._unreplayed, self._replay_s = False, now_s + self._params.traffic.replay_every_s
        self.traffic.forget(self._surplus)
        self.delay.forget(self._surplus)
        if self.misses:
            self.misses.forget(self._surplus)
        self.recorder.history.trim(self.traffic.arrivals_s[0])
        self.counterfactual = Counterfactual(self.traffic, self.recorder.history, self.times.values)
        self._lone_share = self.counterfactual.lone_share()
        self.burstiness = self.traffic.burstiness()
        self.delay.replayed(self.counterfactual, self.burstiness)
        if self.misses:
            self.misses.replayed(self.counterfactual)
        self._surplus = self.traffic.surplus(now_s)

    def _learn_power(self, work: Work, now_s: float) -> None:
        """Slower work costs energy too: prompts take time from decoding, and the server stays busy for longer."""
        token_s = self.times.values[TOKEN]
        prefill_s = work.prefill_tokens * work.prefill_shares * token_s
        self.powers.learn(self.recorder.take_energy(now_s), prefill_s)
        found_w, added_s = self.powers.curves.values[:, 0], self.delay.added_s.mean
        self._prolonged_j += (prefill_s.sum() - work.prefill_tokens * token_s[0]) * (
            found_w[PREFILLING] - found_w[DECODING]
        )
        self._prolonged_j += (added_s - self._added_s) * self._lone_share * (found_w[DECODING] - found_w[IDLING])
        self._added_s = added_s

    def account(self) -> ServerAccount:
        prolonged_j = float(self._prolonged_j)
        return ServerAccount(
            latency_s=self.delay.latency_s,
            added_s=self.delay.added_s,
            requests=self.misses.observed.requests if self.misses else 0.0,
            caused=self.misses.caused if self.misses else Uncertain(),
            avoided_j=self.powers.avoided_j
            + Uncertain(-prolonged_j, (self._params.model.prolonged_std * prolonged_j) ** 2),
            busy_s=self.recorder.busy_s,
            metered_busy_s=self._metered_busy_s,
        )

    @property
    def mean_latency_s(self) -> float:
        return self._latency_s.value

    def outlook(self, states: Array) -> Outlook:
        prompts, times, powers = self.traffic.prompt_sample(), self.times.values, self.powers.curves.values.copy()
        if not self.times.curves.guessed[PASS]:  # it has nothing to decode, so all its work is like reading prompts
            times[PASS], powers[DECODING] = times[TOKEN], powers[PREFILLING]
        reaction_s = min(self._params.traffic.reaction_s + self.recorder.lag_s, max(self.mean_latency_s, 1e-3))
        params = self._params.traffic._replace(reaction_s=reaction_s)
        return outlook(states, times, powers, prompts, self._lone_share, params)
