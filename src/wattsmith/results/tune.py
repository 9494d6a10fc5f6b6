"""The results of `tune` and `wattsmith.tune`."""

from typing import Annotated, Literal, NotRequired, TypedDict

from wattsmith.results.base import Notes, Result, SettingRecord
from wattsmith.results.trials import ClusterKeys, FailureKind, FailureReason, Finished, Restored

Configuration = Annotated[dict[str, object], "Each parameter's value."]


class TuningParameter(TypedDict):
    """A parameter of a search."""

    name: Annotated[str, "Its name."]
    values: Annotated[list[object], "The values that it can take."]


class SpaceKeys(TypedDict):
    """The size of a search space."""

    parameters: Annotated[list[TuningParameter], "Those of the code, and any clocks and limits."]
    configuration_count: Annotated[int, "With the constraints."]
    combination_count: Annotated[int, "Without the constraints."]


class SpaceResult(Result, SpaceKeys):
    """From `tune --count`."""

    source: Annotated[str, "The spec."]


class KernelResult(Result):
    """About one kernel's variants."""

    basis: Annotated[Literal["measured", "replayed"], "Whether its figures are from a device or a recording."]
    source: Annotated[str, "The spec, or the recording."]
    kernel: Annotated[str | None, "The kernel's or the function's name."]
    device: Annotated[str | None, "The device's name."]
    notes: Notes


class TuneTrial(TypedDict):
    """One configuration that was tried. Time and energy are of one launch."""

    config: Configuration
    value: Annotated[float | None, "Of the objective, in `unit`. Null if it failed."]
    failure: FailureKind
    reason: FailureReason
    time_s: Annotated[float | None, "The median time."]
    time_error_s: Annotated[float | None, "Its standard error."]
    energy_j: Annotated[float | None, "The mean energy."]
    power_w: Annotated[float | None, "The mean power."]
    power_error_w: Annotated[float | None, "Its standard error."]
    achieved: Annotated[SettingRecord, "The clocks and the limit that it ran at."]
    temperature_c: Annotated[float | None, "The GPU's, at the end."]
    metrics: Annotated[dict[str, float], "The spec's metrics, or a recording's own figures."]


class RankedTrial(TuneTrial):
    """A trial against the fastest."""

    slowdown_pct: Annotated[float, "How much longer it takes."]
    saved_pct: Annotated[float | None, "Of the fastest trial's energy."]


class OptimumTrial(TuneTrial):
    """A recording's best trial."""

    ratio: Annotated[float | None, "Of `best` to it. Under 1 if the search missed the fastest and so broke the limit."]


class ComparedApproach(TypedDict):
    """What one approach found."""

    approach: Annotated[str, "Its name."]
    meaning: Annotated[str, "What it does, in words."]
    trial_count: Annotated[int, "How many trials it made."]
    best: Annotated[RankedTrial | None, "Its best trial."]
    ratio: Annotated[float | None, "How many times worse that is than the best of all."]


class ParameterEffect(TypedDict):
    """How much one parameter matters."""

    name: Annotated[str, "Its name."]
    effect_pct: Annotated[float, "By how much the objective differs, on average, when it alone is changed."]


class SearchKeys(SpaceKeys):
    """What a search was asked for, and what it found."""

    objective: Annotated[str, "What was optimised. For `front`, a value is energy."]
    unit: Annotated[str, "Of a value. For time it is ms, as in the field's files."]
    maximize: Annotated[bool, "Whether more is better."]
    max_slowdown_pct: Annotated[float | None, "The limit, against the fastest trial."]
    min_saving_pct: NotRequired[Annotated[float | None, "What `best` must save of the fastest trial's value."]]
    strategy: Annotated[str, "The search strategy."]
    budget: Annotated[int | None, "The most trials for each approach. Null for all."]
    time_limit_s: NotRequired[Annotated[float | None, "The most seconds for each approach."]]
    ran_out_of_time: NotRequired[Annotated[bool, "Whether that ended a search."]]
    seed: Annotated[int, "Of the search."]
    approach: Annotated[str | None, "Null with `--compare`."]
    finished: Finished
    best: Annotated[RankedTrial | None, "Null if nothing worked, or saved enough."]
    best_parameters: NotRequired[Annotated[dict[str, object] | None, "Its `config` without clocks and limits."]]
    fastest: Annotated[RankedTrial | None, "Null if nothing worked."]
    front: Annotated[list[RankedTrial], "The Pareto front of time and energy, the fastest first."]
    comparison: Annotated[list[ComparedApproach], "Each approach, with `--compare`."]
    importance: NotRequired[Annotated[list[ParameterEffect], "The greatest first. Empty after too few trials."]]
    importance_predicted: NotRequired[Annotated[bool, "True unless every configuration was tried."]]
    evaluated: Annotated[list[TuneTrial], "Every trial, in order."]


class TuneResult(KernelResult, SearchKeys, ClusterKeys):
    """From `tune`, and what `wattsmith.tune` returns."""

    optimum: NotRequired[Annotated[OptimumTrial, "Only with `--replay`."]]
    language: NotRequired[
        Annotated[str, "On a device, as are the keys below: `cuda`, `opencl`, `c`, `c++` or `python`."]
    ]
    verified: NotRequired[Annotated[bool, "False if there was no check, or one that any variant would pass."]]
    calibrated_mhz: NotRequired[Annotated[float | None, "The best clock of the calibration that chose the clocks."]]
    journal: NotRequired[Annotated[str | None, "The file that it resumes from."]]
    resumed_count: NotRequired[Annotated[int, "The trials that the journal had already."]]
    restored: NotRequired[Restored]


KINDS = {"tune": TuneResult, "space": SpaceResult}
