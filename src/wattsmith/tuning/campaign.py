"""The one loop that measures what a strategy proposes, and the ways of dividing a search between code and clocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from wattsmith.core.errors import BadInput
from wattsmith.core.outcome import Config, Outcome
from wattsmith.core.setting import Knob
from wattsmith.tuning.goal import TIME, Goal, Trial
from wattsmith.tuning.problem import KNOBS, knobs_in, varied_knobs
from wattsmith.tuning.search.base import Costs, Strategy
from wattsmith.tuning.space import Mask, Rows, Space


@dataclass(frozen=True)
class Answer:
    approach: str
    best: Trial | None
    trial_count: int


class Campaign:
    """No configuration is measured twice, however many searches ask for it."""

    def __init__(
        self, space: Space, measure: Callable[[Config], Outcome], strategy: Strategy, seed: int, budget: int | None
    ) -> None:
        self.space = space
        self._measure, self._strategy, self._seed, self._budget = measure, strategy, seed, budget
        self._trials: dict[int, Trial] = {}

    @property
    def trials(self) -> list[Trial]:
        return list(self._trials.values())

    def follow(self, approach: str, goal: Goal, base_mhz: int | None = None) -> Answer:
        """One of Going Green's five, or a joint search that turns one knob only."""
        space, budget = self.space, self._budget or len(self.space)
        top = at_highest(space, list(Knob))
        if approach == "joint":
            tried = self._search(at_highest(space, []), goal, budget)
        elif approach in ("clocks", "limits"):
            other = (Knob.POWER,) if approach == "clocks" else (Knob.CORE, Knob.MEMORY)
            tried = self._search(at_highest(space, other), goal, budget)
        elif approach in ("race", "code"):
            goal = TIME if approach == "race" else goal
            tried = self._search(top, goal, budget)
        elif approach == "race-then-clocks":
            return self._code_then_clocks(approach, top, TIME, goal)
        else:
            return self._code_then_clocks(approach, at_highest(space, list(Knob), base_mhz), goal, goal)
        return Answer(approach, goal.best(tried), len(tried))

    def _code_then_clocks(self, approach: str, start: Mask, first: Goal, goal: Goal) -> Answer:
        budget = self._budget or len(self.space)
        other_settings = round(len(self.space) / max(start.sum(), 1)) - 1
        tried = self._search(start, first, max(budget - other_settings, (budget + 1) // 2) if self._budget else budget)
        if not (chosen := first.best(tried)):
            return Answer(approach, None, len(tried))
        same = np.ones(len(self.space), bool)
        for name, value in chosen.config.items():
            same &= name in KNOBS or self.space.column(name) == value
        more = self._search(same & ~start, goal, budget - len(tried))
        return Answer(approach, goal.best([chosen, *more]), len(tried) + len(more))

    def _search(self, mask: Mask, goal: Goal, budget: int) -> list[Trial]:
        space, tried = self.space.where(mask), list[Trial]()
        budget = min(budget, len(space))
        rows, values, times_s = np.zeros(budget, np.int64), np.zeros(budget), np.zeros(budget)

        def seen() -> tuple[Rows, Costs]:
            return rows[: len(tried)], goal.costs(values[: len(tried)], times_s[: len(tried)])

        proposals = self._strategy(space, np.random.default_rng(self._seed), seen) if budget else iter(())
        for at, row in enumerate(islice(proposals, budget)):
            if (key := int(space.keys[row])) not in self._trials:
                config = space.config(row)
                self._trials[key] = Trial(config, self._measure(config))
            trial = self._trials[key]
            value = goal.value(trial.outcome)
            rows[at], values[at], times_s[at] = row, value, None if value is None else trial.outcome.time_s
            tried.append(trial)
        return tried


def at_highest(space: Space, knobs: Sequence[Knob], core_mhz: int | None = None) -> Mask:
    """Where these knobs hold nothing back. With `core_mhz`, the core clock is the nearest to that instead."""
    mask = np.ones(len(space), bool)
    for knob, name in knobs_in(space.parameters).items():
        if knob in knobs:
            values = space.column(name)
            aim = core_mhz if knob is Knob.CORE and core_mhz else values.max()
            mask &= values == values[np.abs(values - aim).argmin()]
    return mask


def check_knobs(space: Space, approaches: Sequence[str]) -> None:
    varied = varied_knobs(space.parameters)
    if "limits" in approaches and not {Knob.CORE, Knob.POWER} <= varied:
        raise BadInput("comparing knobs needs several core clocks and several power limits, and this space lacks one.")
    if not varied and any(approach.endswith("then-clocks") for approach in approaches):
        raise BadInput("that approach tunes clocks, and this space has only one setting. Use the joint approach.")
