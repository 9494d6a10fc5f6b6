"""`bench -o SWEEP.csv`: each program at each setting, in a file that `recommend` and `model train` read."""

from collections.abc import Callable
from pathlib import Path

from wattsmith.commands.bench.worker import Opened
from wattsmith.core.digest import command_digest
from wattsmith.core.errors import BadInput
from wattsmith.core.setting import AS_FOUND, Setting
from wattsmith.core.text import shown, source_name
from wattsmith.core.trial import Span, Trial
from wattsmith.store.sweep_writer import Conditions, SweepWriter
from wattsmith.suite.figures import Rounds
from wattsmith.trials.normalise import CardRows, open_file
from wattsmith.trials.pool.base import Card


class Study:
    def __init__(self, path: Path, opened: Opened, seed: int, on_a_cluster: bool, note: Callable[[str], None]) -> None:
        assert opened.gpu
        self._name, self._note = source_name(str(path)), note
        self._opened, self._gpu, self._seed = opened, opened.gpu, seed
        self._conditions = Conditions(opened.gpu.name, 1, Span.STEPS)
        self._programs: dict[str, tuple[SweepWriter, CardRows, list[Setting]]] = {}
        self._file, self._has_cards = open_file(path, on_a_cluster)

    def close(self) -> None:
        self._file.close()

    def check(self, card: Card[Opened]) -> None:
        assert card.facts.gpu
        self._gpu.settings.check_reach(card.facts.gpu.reached)

    def begin(self, program: str) -> list[Setting]:
        """Those that the file did not have. Among several cards, each also needs its own default."""
        if program not in self._programs:
            workload = f"{program}-{self._opened.size}-{self._opened.backend}"
            writer = SweepWriter(
                self._file, workload, program, command_digest("bench", workload, self._seed, self._gpu.limit_w)
            )
            if others := writer.gpus - {self._conditions.gpu}:
                raise BadInput(
                    f"{self._name} was measured on {shown(min(others))}. Give each GPU model a file of its own."
                )
            if done := {trial.setting for trial in writer.trials}:
                self._note(f"What {self._name} holds already is not measured again, and is not in this result.")
            lacking = [setting for setting in self._gpu.settings.every if setting not in done]
            self._programs[program] = writer, CardRows(writer, self._has_cards), lacking
        lacking = self._programs[program][2]
        return list(dict.fromkeys([AS_FOUND, *lacking])) if lacking and self._has_cards else lacking

    def add(self, card: Card[Opened], program: str, setting: Setting, rounds: Rounds) -> None:
        (writer, rows, _), last, power = self._programs[program], rounds.outcomes[-1], rounds.power
        assert power and card.facts.gpu
        if rows.needs_default(card) or all(trial.setting != setting for trial in writer.trials):
            trial = Trial(setting, rounds.time.value, power.value, last.achieved, last.figures, 1)
            rows.add(card, card.facts.gpu.id, trial, self._conditions)
