"""A line for each trial as it ends."""

from collections.abc import Callable
from time import monotonic

from wattsmith.core import words
from wattsmith.core.outcome import Config, Outcome
from wattsmith.core.text import shown
from wattsmith.core.tuning import config_text, first_error, value_text
from wattsmith.tuning.goal import Goal, Trial
from wattsmith.tuning.space import Space


class Progress:
    def __init__(self, space: Space, goal: Goal, most: int, say: Callable[[str], None]) -> None:
        self._varied = [name for name, values in space.parameters.items() if len(values) > 1]
        self._goal, self._most, self._say = goal, most, say
        self._trials: list[Trial] = []
        self._resumed = self._told = 0
        self._began_s = monotonic()

    def report(self, config: Config, outcome: Outcome, resumed: bool) -> None:
        goal, trial = self._goal, Trial(config, outcome)
        self._trials.append(trial)
        self._resumed += resumed
        if resumed:
            return
        if self._resumed and not self._told:
            self._told = self._resumed
            self._say(f"The journal had {self._resumed:,} of the trials already.")
        done, value = len(self._trials), goal.value(outcome)
        if outcome.failure:
            verdict = f"failed ({outcome.failure}): {shown(first_error(outcome.reason or ''), 120)}"
        else:
            verdict = value_text(value, goal.unit or goal.name) + ", the best yet" * (goal.best(self._trials) is trial)
        left_s = (monotonic() - self._began_s) / (done - self._resumed) * (self._most - done)
        outlook = f". About {words.duration(left_s)} left" * (left_s > 10)
        self._say(f"[{done}/{self._most}] {config_text(config, self._varied)}: {verdict}{outlook}")
