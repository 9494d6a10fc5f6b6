"""The job's running totals, and the outcome that they add up to."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

from wattsmith.governor.params import DEFAULTS, BudgetParams

Z90 = 1.645  # the normal quantile of a 90% interval


@dataclass(frozen=True)
class Uncertain:
    mean: float = 0.0
    variance: float = 0.0

    def __add__(self, other: "Uncertain") -> "Uncertain":
        return Uncertain(self.mean + other.mean, self.variance + other.variance)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float  # with `low`, a 90% interval


@dataclass(frozen=True)
class JobOutcome:
    """Against the same job at the settings as found."""

    saved: Estimate
    slowdown: Estimate


@dataclass(frozen=True)
class Account:
    """A window is timed if a signal gave the job's speed in it. Of an untimed one, only a maximum loss is known."""

    elapsed_s: float = 0.0  # since the job first used its GPUs, timed or not
    lost_s: Uncertain = Uncertain()  # the time lost in timed windows, against the settings as found
    margin_s: float = 0.0  # added to that for the budget only, as for a proxy that may understate a slowdown
    untimed_max_loss_s: float = 0.0  # the most that untimed windows can have lost, by the clock ratio
    timed_max_loss_s: float = 0.0  # the same for the timed ones
    timed_s: Counter[str] = field(default_factory=Counter)  # by the signal that timed them
    untimed_s: float = 0.0
    avoided_j: Uncertain = Uncertain()  # by lower power, less what the timed windows cost by lasting longer
    untimed_max_loss_j: float = 0.0  # the most that untimed windows can have cost by lasting longer

    def __add__(self, other: "Account") -> "Account":
        return replace(self, **{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def signal(self) -> str:
        """What the job's speed was known from, for most of the time."""
        mostly = self.timed_s and self.timed_s.total() >= self.untimed_s
        return self.timed_s.most_common(1)[0][0] if mostly else "none"

    def outcome(
        self, energy_j: float, duration_s: float, host_w: float = 0.0, params: BudgetParams = DEFAULTS.budget
    ) -> JobOutcome:
        """Set the totals against a whole command's energy and duration."""
        lost = self.lost_s + _untimed(self.untimed_max_loss_s, params)
        timed_std = math.sqrt(self.lost_s.variance)
        max_lost_s = self.lost_s.mean + Z90 * timed_std + self.untimed_max_loss_s
        lost_s = (
            lost.mean,
            self.lost_s.mean - Z90 * timed_std,
            min(lost.mean + Z90 * math.sqrt(lost.variance), max_lost_s),
        )
        slowdown = Estimate(*(seconds / max(duration_s - seconds, 1e-9) for seconds in lost_s))

        untimed_j = _untimed(self.untimed_max_loss_j, params)
        used_j = energy_j + host_w * duration_s
        avoided_j = self.avoided_j.mean - untimed_j.mean - host_w * lost.mean
        error_j = math.sqrt(self.avoided_j.variance + untimed_j.variance) + host_w * math.sqrt(lost.variance)
        half_width_j = Z90 * math.hypot(error_j, params.min_saving_std * used_j) if error_j else 0.0
        ends_j = (avoided_j, avoided_j - half_width_j, avoided_j + half_width_j)
        saved = Estimate(*(joules / max(used_j + joules, 1e-9) for joules in ends_j))
        return JobOutcome(saved, slowdown)


def _untimed(max_loss: float, params: BudgetParams) -> Uncertain:
    """Untimed windows lost anything from nothing to their maximum, and likely the same share every time."""
    return Uncertain(params.untimed_mean * max_loss, (params.untimed_std * max_loss) ** 2)
