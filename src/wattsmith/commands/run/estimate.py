"""What `run` could save on a job that was only measured: a prediction, from the bundled prior."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from wattsmith.core.errors import DeviceLost
from wattsmith.leases import occupancy
from wattsmith.leases.gpu_state import Member, Owner
from wattsmith.models.bundled import Fitted, bundled, load_of

LEAST_BUSY_S = 1.0
# The share of the best fixed setting's saving that the governor gets on a long job: usually, at the low end and at the
# high end. Then the seconds of work in which it gets half of that. From its runs in benchmarks/virtual.py.
WITH_STEPS, WITHOUT_STEPS = ((0.9, 0.6, 1.05), 11.0), ((0.78, 0.4, 1.0), 36.0)
DEVIATIONS = (0, -1.645, 1.645)  # the median and a 90% interval
NO_OUTLOOK = {"predicted_saved_pct": None, "predicted_saved_interval_pct": None}


class Outlook:
    """Adds up the time and energy in which the job worked on each GPU that `run` could have steered."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._members = members
        self._busy_s: dict[int, float] = {}
        self._busy_j: dict[int, float] = {}

    def add(self, seconds: float, owner: Owner, has_marks: bool) -> None:
        for at, member in enumerate(self._members):
            power_w = member.gauge.recent_w
            if member.shared or member.activity.idle or not power_w:
                continue
            with suppress(DeviceLost):
                if at in self._busy_s or occupancy.is_the_jobs(member, self._members, owner, has_marks):
                    self._busy_s[at] = self._busy_s.get(at, 0) + seconds
                    self._busy_j[at] = self._busy_j.get(at, 0) + seconds * power_w

    def predict(
        self, energies_j: Sequence[float | None], has_steps: bool, fitted: Fitted | None = None
    ) -> dict[str, Any]:
        """Of those GPUs' energy over the whole command, as `run` reports its saving. Idle time saves nothing."""
        shares, half_s = WITH_STEPS if has_steps else WITHOUT_STEPS
        saved_j, used_j = [0.0] * len(DEVIATIONS), 0.0
        for at, busy_s in self._busy_s.items():
            member, energy_j = self._members[at], energies_j[at]
            if energy_j is None:
                return NO_OUTLOOK
            if busy_s < LEAST_BUSY_S or member.shared or not (offer := member.gpu.offer()).knobs:
                continue
            load = load_of(self._busy_j[at] / busy_s, member.limit_w)
            by_limit = not offer.core_mhz or member.signs.sign is not None
            reach_j = min(self._busy_j[at], energy_j) * busy_s / (busy_s + half_s)
            used_j += energy_j
            for end, deviations in enumerate(DEVIATIONS):
                saved_j[end] += reach_j * shares[end] * (fitted or bundled()).best_saving(load, by_limit, deviations)
        if not used_j:
            return NO_OUTLOOK
        likely, *interval = (100 * joules / used_j for joules in saved_j)
        return {"predicted_saved_pct": likely, "predicted_saved_interval_pct": interval}
