"""`bench -o SWEEP.csv`: each program at each setting, in a file that `recommend` and `model train` read."""

from collections.abc import Callable
from itertools import product
from pathlib import Path

from wattsmith.core.errors import BadInput
from wattsmith.core.setting import AS_FOUND, Knob, Setting
from wattsmith.core.sweep import shown
from wattsmith.core.trial import Span, Trial
from wattsmith.job.user import User
from wattsmith.store.appending import Appender
from wattsmith.store.result import source_name
from wattsmith.store.sweep_writer import HEADINGS, Conditions, SweepWriter
from wattsmith.suite.figures import Rounds
from wattsmith.sweeping.space import Wishes
from wattsmith.tuning.goal import TIME
from wattsmith.tuning.problem import NAMES
from wattsmith.workflows import tune_settings
from wattsmith.workflows.sweep_runs import digest
from wattsmith.workflows.testbed import Testbed


class Study:
    def __init__(
        self, testbed: Testbed, path: Path, wishes: Wishes, knobs: frozenset[Knob] | None, note: Callable[[str], None]
    ) -> None:
        assert testbed.member
        self._name, self._note = source_name(str(path)), note
        self._file = Appender(path, HEADINGS, User.calling().give)
        testbed.callback(self._file.close)
        self._conditions = Conditions(testbed.member.gpu.identity.name, 1, Span.STEPS)
        self._backend, self._limit_w = testbed.runner.language.value, testbed.member.limit_w
        chosen = tune_settings.choose(testbed, {*wishes, *(knobs or ())}, wishes, None, TIME, note)
        columns = [
            [(NAMES[knob], value) for value in (chosen.tops[knob], *values[::-1])]
            for knob, values in chosen.values.items()
        ]
        every = dict.fromkeys(chosen.of(dict(pairs)) for pairs in product(*columns))
        self._settings = [setting for setting in every if not (setting.core_mhz and setting.power_limit_w)]
        if self._settings == [AS_FOUND]:
            raise BadInput(
                f"there is no setting to try on {testbed.member.label}. `wattsmith doctor` shows what it offers."
            )

    def begin(self, program: str, size: str, seed: int) -> list[Setting]:
        """Those that the file does not have yet."""
        workload = f"{program}-{size}-{self._backend}"
        self._writer = SweepWriter(self._file, workload, program, digest("bench", workload, seed, self._limit_w))
        if others := self._writer.gpus - {self._conditions.gpu}:
            raise BadInput(f"{self._name} was measured on {shown(min(others))}. Give each GPU model a file of its own.")
        if done := {trial.setting for trial in self._writer.trials}:
            self._note(f"What {self._name} holds already is not measured again, and is not in this result.")
        return [setting for setting in self._settings if setting not in done]

    def add(self, setting: Setting, rounds: Rounds) -> None:
        last, power = rounds.outcomes[-1], rounds.power
        assert power
        self._writer.append(
            Trial(setting, rounds.time.value, power.value, last.achieved, last.figures, 1), self._conditions
        )
