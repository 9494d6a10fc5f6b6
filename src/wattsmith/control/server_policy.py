"""The governor of an inference server as a policy."""

import math
from collections.abc import Callable, Sequence

from wattsmith.control.policy import GpuFacts, Policy, PolicySummary, Wants, require_knobs
from wattsmith.core.objective import Objective
from wattsmith.core.observation import Observation
from wattsmith.core.serving import ServerCounts, ServerOptions
from wattsmith.core.setting import AS_FOUND, Setting, SupportedSettings
from wattsmith.governor.account import Account
from wattsmith.serving.account import ServerAccount
from wattsmith.serving.candidates import Candidates
from wattsmith.serving.governor import ServerGovernor
from wattsmith.serving.params import DEFAULTS, ServingParams

NO_ROOM = "the server's requests could afford no lower setting. A larger budget, or looser targets, may find one."
NO_METRICS = "the server's metrics were not read, and its requests cannot be protected without them."
TARGETS = (("--max-ttft", "the time to the first token"), ("--max-tpot", "the time for each output token"))


class ServerPolicy(Policy):
    def __init__(
        self,
        objective: Objective,
        options: ServerOptions,
        note: Callable[[str], None],
        params: ServingParams = DEFAULTS,
    ) -> None:
        self._objective, self._options, self._note, self._params = objective, options, note, params
        self._governor: ServerGovernor | None = None
        self._past = ServerAccount()  # of the governors before the GPUs or their knobs changed
        self._starts = 0
        self._had_metrics = self._decided = self._explained = False
        self._can_check = not any(options.targets)

    def start(self, now_s: float, supported: SupportedSettings, gpus: Sequence[GpuFacts]) -> None:
        require_knobs(supported)
        self.pause()
        found_mhz = min(filter(None, (gpu.reached.core_mhz for gpu in gpus)), default=None)
        candidates = Candidates(supported, found_mhz, self._params)
        budget = self._objective.max_slowdown if self._options.keeps_latency else None
        self._governor = ServerGovernor(candidates, budget, self._options.targets, self._objective.metric, self._params)
        self._starts += 1

    def observe(self, now: Observation) -> Setting:
        assert self._governor is not None
        self._had_metrics |= now.demand.has_metrics
        for interval in () if self._can_check else now.demand.intervals:
            self._can_check = self._can_check or self._has_histograms(interval.counts, now.demand.engine)
        if not self._can_check:
            self._governor.record(now)
            return AS_FOUND
        setting = self._governor.observe(now)
        self._decided |= self._governor.decisions > 0
        return setting

    def _has_histograms(self, counts: ServerCounts, engine: str | None) -> bool:
        """A target can be kept only where the server counts the requests that miss it, or miss one below it."""
        lacking = []
        for target, histogram, names in zip(self._options.targets, (counts.ttft, counts.tpot), TARGETS, strict=True):
            if target and not (histogram and histogram.edge_below(target)):
                lacks = f"no bucket at or below {target:g} s for" if histogram else "no histogram of"
                lacking.append(f"Only measuring: {engine} publishes {lacks} {names[1]}. Leave out {names[0]}.")
        # Some engines make a histogram only for its first sample.
        if lacking and counts.prefill_tokens and counts.requests != 0 and counts.decode_tokens != 0:
            self._note(lacking[0])
            self._explained = True
        return not lacking

    def switched(self, now_s: float, write_s: float) -> None:
        if self._governor:
            self._governor.model.recorder.timer.written_s += write_s

    def stuck(self, now: Observation, setting: Setting) -> None:
        if self._governor:
            self._governor.record(now)

    def pause(self) -> None:
        self._past, self._governor = self._account(), None

    def stop(self) -> None:
        self.pause()

    def _account(self) -> ServerAccount:
        return self._past + self._governor.model.account() if self._governor else self._past

    def summary(self) -> PolicySummary:
        account = self._account()
        why = None if self._explained and not self._can_check else NO_ROOM if self._had_metrics else NO_METRICS
        return PolicySummary(
            account=Account(avoided_j=account.avoided_j),
            had_time=self._decided or why != NO_ROOM,
            why_unchanged=why,
            phases=self._starts,
            latency_rise=account.latency_rise(),
            added_misses=account.added_misses() if any(self._options.targets) else None,
        )

    @property
    def wants(self) -> Wants:
        return Wants(soon=bool(self._governor and self._governor.model.recorder.timing_switch))

    @property
    def switch_s(self) -> float:
        return self._governor.model.recorder.timer.switch_s if self._governor else math.inf

    @property
    def slack_s(self) -> float | None:
        return self._governor.slack_s if self._governor else None
