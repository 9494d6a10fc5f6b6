"""The job's running totals, and the outcome that they add up to."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

Z90 = 1.645
MIN_ERROR = 0.005  # of a saving: sensors lag and round in ways that no curve models
# A stretch without marks lost anything from no time to its whole bound, and likely the same share every time.
BLIND_MEAN, BLIND_SD = 0.5, 0.31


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
class Outcome:
    """Against the same job at the settings as found."""

    saved: Estimate
    slowdown: Estimate


@dataclass(frozen=True)
class Account:
    elapsed_s: float = 0.0  # since the job first used its GPUs
    lost_s: Uncertain = Uncertain()  # over the stretches whose steps were timed
    caution_s: float = 0.0  # what the budget allows for beyond that, where they were timed by a hint
    bound_s: float = 0.0  # the most that the other stretches can have lost, by the clock ratio
    timed_bound_s: float = 0.0  # the same for the timed ones
    timed_s: Counter[str] = field(default_factory=Counter)  # by the signal that timed them
    untimed_s: float = 0.0
    avoided_j: Uncertain = Uncertain()  # by lower power, less what the timed stretches cost by lasting longer
    bound_j: float = 0.0  # the most that the other stretches can have cost by lasting longer

    def __add__(self, other: "Account") -> "Account":
        return replace(self, **{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def signal(self) -> str:
        """What the job's speed was known from, for most of the time."""
        mostly = self.timed_s and self.timed_s.total() >= self.untimed_s
        return self.timed_s.most_common(1)[0][0] if mostly else "none"

    def outcome(self, energy_j: float, duration_s: float, host_w: float = 0.0) -> Outcome:
        """Set the totals against a whole command's energy and duration."""
        lost = self.lost_s + _blind(self.bound_s)
        timed_sd = math.sqrt(self.lost_s.variance)
        lost_s = (
            lost.mean,
            self.lost_s.mean - Z90 * timed_sd,
            min(lost.mean + Z90 * math.sqrt(lost.variance), self.lost_s.mean + Z90 * timed_sd + self.bound_s),
        )
        slowdown = Estimate(*(seconds / max(duration_s - seconds, 1e-9) for seconds in lost_s))

        blind = _blind(self.bound_j)
        used_j = energy_j + host_w * duration_s
        avoided_j = self.avoided_j.mean - blind.mean - host_w * lost.mean
        error_j = math.sqrt(self.avoided_j.variance + blind.variance) + host_w * math.sqrt(lost.variance)
        reach_j = Z90 * math.hypot(error_j, MIN_ERROR * used_j) if error_j else 0.0
        ends_j = (avoided_j, avoided_j - reach_j, avoided_j + reach_j)
        saved = Estimate(*(joules / max(used_j + joules, 1e-9) for joules in ends_j))
        return Outcome(saved, slowdown)


def _blind(bound: float) -> Uncertain:
    return Uncertain(BLIND_MEAN * bound, (BLIND_SD * bound) ** 2)
