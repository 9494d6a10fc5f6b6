"""The results of `bench`."""

from typing import Annotated, NotRequired, TypedDict

from wattsmith.results.base import Result, SettingRecord
from wattsmith.results.trials import FailureKind, FailureReason, SuiteResult

Spreads = Annotated[dict[str, float | None], "One standard error of each figure beside it, in percent of that figure."]
Sensor = Annotated[str | None, "What the energy covers. Null if there is no sensor."]
IdlePower = Annotated[float | None, "The device's power at rest."]


class PassWork(TypedDict):
    """The useful work of one pass."""

    operations: Annotated[int, "A fused multiply-add is two."]
    bytes: Annotated[int, "To and from memory."]
    kind: Annotated[str, "`flop` or `integer`."]


class PassFigures(TypedDict):
    """One pass of a program."""

    program: Annotated[str, "Its name."]
    time_s: Annotated[float | None, "The median time."]
    energy_j: Annotated[float | None, "The mean energy."]
    operations_per_s: Annotated[float | None, "Its speed."]
    operations_per_j: Annotated[float | None, "Its efficiency."]


class BenchRow(PassFigures):
    """A program at one count of threads and one setting. A failed row has no figures."""

    threads: Annotated[int | None, "For OpenMP."]
    setting: Annotated[SettingRecord, "What was asked for."]
    verified: Annotated[bool, "Whether it ran and gave the right answer."]
    failure: FailureKind
    reason: FailureReason
    work: Annotated[PassWork | None, "What a pass does."]
    power_w: Annotated[float | None, "The mean power."]
    edp_j_s: Annotated[float | None, "Energy times time."]
    roofline_pct: Annotated[float | None, "Its speed as a share of what the roofline allows."]
    spread_pct: Spreads
    bound: Annotated[str | None, "The roof that it meets: `arithmetic` or `memory`."]
    settled: Annotated[bool | None, "Whether time and energy are known to 1%."]
    sample_count: Annotated[int | None, "How many times were taken."]
    achieved: Annotated[SettingRecord | None, "The clocks and the limit that it ran at."]
    temperature_c: Annotated[float | None, "The GPU's, at the end."]
    upload_s: Annotated[float | None, "Moving the inputs once, which is in no other figure. Null for OpenMP."]
    download_s: Annotated[float | None, "Likewise for the outputs."]
    card: NotRequired[Annotated[str, "With `--scheduler`: the device that ran it."]]


class DevicePeaks(TypedDict):
    """A device at rest, and its roofline."""

    idle_power_w: IdlePower
    peak_operations_per_s: Annotated[float | None, "In FP32."]
    peak_bytes_per_s: Annotated[float | None, "Of a copy."]
    spread_pct: Spreads


class BenchResult(SuiteResult, DevicePeaks):
    """From `bench`."""

    seed: Annotated[int, "Of the inputs."]
    sensor: Sensor
    sweep: Annotated[str | None, "The file of `-o`."]
    results: Annotated[list[BenchRow], "A row for each program, count of threads and setting."]


class ListedProgram(TypedDict):
    """A program of the suite."""

    program: Annotated[str, "Its name."]
    summary: Annotated[str, "What it computes."]
    sizes: Annotated[dict[str, dict[str, int]], "Its dimensions at each size."]


class ProgramsResult(Result):
    """From `bench --list`."""

    programs: Annotated[list[ListedProgram], "All of them."]


class SourcesResult(Result):
    """From `bench --sources`."""

    files: Annotated[list[str], "The kernels' files."]


KINDS = {"bench": BenchResult, "programs": ProgramsResult, "sources": SourcesResult}
