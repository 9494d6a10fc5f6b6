"""The sweep file of `model collect`: each micro-benchmark's trials, beside the features of its source."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from wattsmith.core.digest import command_digest
from wattsmith.core.errors import BadInput
from wattsmith.core.outcome import Outcome
from wattsmith.core.setting import Setting
from wattsmith.core.text import shown, source_name
from wattsmith.core.trial import Span, Trial
from wattsmith.job.user import User
from wattsmith.store.appending import Appender, Cell
from wattsmith.store.numbers import read_numbers
from wattsmith.store.sweep import KNOBS
from wattsmith.store.sweep_writer import HEADINGS, Conditions, SweepWriter
from wattsmith.suite.micro.benchmarks import Benchmark
from wattsmith.suite.micro.source import source
from wattsmith.trials.testbed import Testbed

ANOTHER = "Its back end, size, power limit, compiler or release differed. Go on as it began, or give -o another file."


class Collection:
    """It is closed with the testbed."""

    def __init__(
        self,
        testbed: Testbed,
        path: Path,
        benchmarks: Sequence[Benchmark],
        features: Mapping[str, Mapping[str, float]],
        code: str,
        size: str,
    ) -> None:
        assert testbed.gpu
        name, gpu = source_name(str(path)), testbed.gpu.device.identity.name
        self._cells: dict[str, dict[str, Cell]] = {
            workload: {"code": code, **{f"static_{kind.replace('.', '_')}": value for kind, value in own.items()}}
            for workload, own in features.items()
        }
        file = Appender(path, (*HEADINGS[:-1], *self._cells[benchmarks[0].name], HEADINGS[-1]), User.calling().give)
        testbed.callback(file.close)
        if others := {cell.lower() for cell in file.texts("code")} - {"", code}:
            raise BadInput(
                f"the features in {name} were counted from {shown(min(others))}, and do not compare with those from "
                f"{code}. Give the same --code, or -o another file."
            )
        self._conditions = Conditions(gpu, 1, Span.STEPS)
        self._writers: dict[str, SweepWriter] = {}
        shared = ("collect", testbed.runner.language.value, size, testbed.gpu.limit_w)
        for one in benchmarks:
            identity = command_digest(*shared, source([one]), features[one.name])
            writer = self._writers[one.name] = SweepWriter(file, one.name, one.family, identity, ANOTHER)
            if others := writer.gpus - {gpu}:
                raise BadInput(f"{name} was measured on {shown(min(others))}. Give each GPU model a file of its own.")
        self.settings = _settings_in(file)  # of any micro-benchmark, as the file was found

    def trials(self, name: str) -> dict[Setting, Trial]:
        return {trial.setting: trial for trial in self._writers[name].trials if not trial.problem}

    def add(self, name: str, setting: Setting, outcome: Outcome) -> None:
        assert outcome.time_s and outcome.power_w
        trial = Trial(setting, outcome.time_s, outcome.power_w, outcome.achieved, outcome.figures, 1)
        self._writers[name].append(trial, self._conditions, self._cells[name])


def _settings_in(file: Appender) -> set[Setting]:
    if not (file.table and {"code", *KNOBS} <= file.places.keys()):
        return set()
    rows = [row for row in file.table.rows if row.cells[file.places["code"][0]]]
    columns = {at: column for name, (at, column) in file.places.items() if column and name in KNOBS}
    numbers = read_numbers(file.table, rows, columns)
    return {
        Setting(round(core or 0) or None, round(memory or 0) or None, limit)
        for core, memory, limit in zip(*(numbers[knob] for knob in KNOBS), strict=True)
    }
