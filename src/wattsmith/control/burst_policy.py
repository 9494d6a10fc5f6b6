"""For work that waits for requests and gives no metrics: keep every burst within the budget by the clock ratio."""

import math
from collections.abc import Sequence

from wattsmith.control.policy import GpuFacts, Policy, PolicySummary, require_knobs
from wattsmith.core.objective import Objective
from wattsmith.core.observation import Observation
from wattsmith.core.setting import AS_FOUND, Setting, SupportedSettings
from wattsmith.governor.account import Account, Uncertain
from wattsmith.serving.params import DEFAULTS, BurstParams
from wattsmith.serving.traffic import Mean

NO_ROOM = "the job serves requests and gives no metrics, and it was too busy for a queue to be ruled out."


class BurstPolicy(Policy):
    """A queue turns a small slowdown into a larger delay. It is unseen, so the share of busy time stands for it."""

    def __init__(self, objective: Objective, params: BurstParams = DEFAULTS.bursts) -> None:
        self._objective, self._params = objective, params
        self._shares = [Mean(seconds) for seconds in params.memory_s]
        self._lower: list[tuple[float, Setting]] = []  # with the ratio of each to the knob as found, rising
        self._ratio, self._setting = 1.0, AS_FOUND
        self._last_s = self._review_s = 0.0
        self._busy_s = self._delay_s = self._lost_j = self._log_ratio_j = 0.0
        self._by_limit = False

    def start(self, now_s: float, supported: SupportedSettings, gpus: Sequence[GpuFacts]) -> None:
        require_knobs(supported)
        self._by_limit, self._lower = not supported.core_mhz, []
        if supported.core_mhz:
            found_mhz = max(filter(None, (gpu.reached.core_mhz for gpu in gpus)), default=supported.core_mhz[0])
            self._lower = [(found_mhz / mhz, Setting(mhz)) for mhz in supported.core_mhz if mhz < found_mhz]
        elif supported.power_limit_w:
            found_w, lowest_w = supported.power_limit_w
            limits_w = range(math.ceil(found_w) - 1, math.ceil(lowest_w) - 1, -1)
            self._lower = [(found_w / watts, Setting(power_limit_w=watts)) for watts in limits_w]
        self._ratio, self._setting, self._last_s, self._review_s = 1.0, AS_FOUND, now_s, now_s

    def waited(self, seconds: float) -> None:
        for share in self._shares:
            share.add(0, seconds)

    @property
    def _amplification(self) -> float:
        short, long = self._shares
        busy = max(self._params.short_weight * short.value, long.value)
        return float(max(1 - busy, 1e-3) ** -self._params.queue_exponent)

    def observe(self, now: Observation) -> Setting:
        self._count(now)
        max_ratio = 1 + self._objective.max_slowdown / self._amplification / self._params.ratio_margin
        if now.time_s >= self._review_s or self._ratio > max_ratio:
            self._review_s = now.time_s + self._params.hold_s
            # A little is left over, so that the setting need not change with every second of work.
            aim = 1 + (max_ratio - 1) * self._params.aim
            self._ratio, self._setting = max(
                [(1.0, AS_FOUND), *(one for one in self._lower if one[0] <= aim)], key=lambda one: one[0]
            )
        return self._setting

    def _count(self, now: Observation) -> None:
        seconds, self._last_s = max(now.time_s - self._last_s, 0), now.time_s
        busy_s = 0.0 if now.idle else seconds
        for share in self._shares:
            share.add(busy_s, seconds)
        energy_j, lost_share = (now.power_w or 0) * busy_s, 1 - 1 / self._ratio
        self._busy_s += busy_s
        self._delay_s += busy_s * min(lost_share * self._amplification, self._objective.allowance)
        self._lost_j += energy_j * lost_share
        self._log_ratio_j += energy_j * math.log(self._ratio)

    def stuck(self, now: Observation, setting: Setting) -> None:
        self._count(now)

    def summary(self) -> PolicySummary:
        """Its power as found is not compared, so the saving rests on how power follows a knob on other GPUs."""
        slope, std = self._params.limit_power_slope if self._by_limit else self._params.clock_power_slope
        account = Account(
            elapsed_s=self._busy_s,
            untimed_s=self._busy_s,
            untimed_max_loss_s=self._delay_s,
            untimed_max_loss_j=self._lost_j,
            avoided_j=Uncertain(slope * self._log_ratio_j, (std * self._log_ratio_j) ** 2),
        )
        return PolicySummary(account, had_time=self._busy_s > 0, why_unchanged=NO_ROOM, phases=1)
