"""Rows from several cards in one sweep file, each compared with its own card's default.

Cards of one model differ by some percent, which is as much as a slowdown limit. Each card therefore first runs as
found, and its rows are scaled by what would bring that run to the file's default. Readers need know nothing of cards.
"""

from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from wattsmith.core.setting import AS_FOUND
from wattsmith.core.trial import Trial
from wattsmith.job.user import User
from wattsmith.store.appending import Appender
from wattsmith.store.sweep_writer import HEADINGS, Conditions, SweepWriter
from wattsmith.trials.pool.base import Card

COLUMNS = ("card", "time_factor", "power_factor")


def open_file(path: Path, on_a_cluster: bool) -> tuple[Appender, bool]:
    """And whether it has cards. Once a cluster has written to a file, one machine's card is only one more."""
    file = Appender(path, (*HEADINGS[:-1], *COLUMNS * on_a_cluster, HEADINGS[-1]), User.calling().give)
    if on_a_cluster or not (file.table and set(COLUMNS) <= set(file.table.headings)):
        return file, on_a_cluster
    file.close()
    return open_file(path, on_a_cluster=True)


class CardRows:
    """Of one workload."""

    def __init__(self, writer: SweepWriter, has_cards: bool) -> None:
        self._writer, self._has_cards = writer, has_cards
        self._factors: dict[Card[Any], tuple[float, float]] = {}

    def needs_default(self, card: Card[Any]) -> bool:
        return self._has_cards and card not in self._factors

    def add(self, card: Card[Any], gpu_id: str, trial: Trial, conditions: Conditions) -> Trial | None:
        """Returns it as it was written, or None for a run that only gave its card's factors."""
        if self.needs_default(card):
            assert trial.setting == AS_FOUND
            defaults = [one for one in self._writer.trials if one.setting == AS_FOUND and not one.problem]
            time_s = fmean(one.time_s for one in defaults or [trial])
            power_w = fmean(one.power_w for one in defaults or [trial])
            self._factors[card] = time_s / trial.time_s, power_w / trial.power_w
            if defaults:  # scaled, it would match them exactly, and pass for a repeat without noise
                return None
        time_factor, power_factor = self._factors.get(card, (1.0, 1.0))
        trial = replace(trial, time_s=trial.time_s * time_factor, power_w=trial.power_w * power_factor)
        self._writer.append(trial, conditions, dict(zip(COLUMNS, (gpu_id, time_factor, power_factor), strict=True)))
        return trial
