"""The results of `model collect`."""

from typing import Annotated, TypedDict

from wattsmith.results.base import Result, SettingRecord
from wattsmith.results.trials import FailureKind, FailureReason, SuiteResult


class LeastEnergyTrial(TypedDict):
    """The trial with the least energy. The least of many trials flatters the saving by their noise."""

    setting: Annotated[SettingRecord, "What was asked for."]
    saved_pct: Annotated[float, "Of the energy at the setting as found."]
    slowdown_pct: Annotated[float, "Against the setting as found."]


class CollectRow(TypedDict):
    """A micro-benchmark's trials."""

    workload: Annotated[str, "Its name."]
    app: Annotated[str, "Its family."]
    trials: Annotated[int, "How many the file holds."]
    failure: FailureKind
    reason: FailureReason
    time_s: Annotated[float | None, "Of one launch, as found."]
    power_w: Annotated[float | None, "As found."]
    least_energy: Annotated[LeastEnergyTrial | None, "Null until it has a trial as found and another."]


class CollectResult(SuiteResult):
    """From `model collect`."""

    code: Annotated[str, "What the features were counted in: `ptx` or `ir`."]
    sweep: Annotated[str, "The file."]
    settings: Annotated[list[SettingRecord], "Those of this run, in their order."]
    trials: Annotated[int, "How many the file holds of these micro-benchmarks."]
    new_trials: Annotated[int, "How many of them this run made."]
    results: Annotated[list[CollectRow], "A row for each micro-benchmark."]


class LoopPart(TypedDict):
    """A part of a micro-benchmark's loop."""

    pattern: Annotated[str, "The pattern of instructions."]
    rounds: Annotated[int, "How often it is repeated in a trip."]


class ListedMicroBenchmark(TypedDict):
    """A micro-benchmark."""

    workload: Annotated[str, "Its name."]
    app: Annotated[str, "Its family."]
    trips: Annotated[int, "Of its loop."]
    parts: Annotated[list[LoopPart], "What a trip does."]
    source: Annotated[str, "Its kernel."]


class MicroBenchmarksResult(Result):
    """From `model collect --list`."""

    benchmarks: Annotated[list[ListedMicroBenchmark], "Those that were named, or all."]


KINDS = {"collect": CollectResult, "micro-benchmarks": MicroBenchmarksResult}
