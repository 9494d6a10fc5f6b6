"""The results of `model train` and `model evaluate`."""

from typing import Annotated, NotRequired, TypedDict

from wattsmith.results.base import SettingRecord
from wattsmith.results.from_sweep import FromSweep
from wattsmith.results.model_errors import HeldOutErrors, HeldOutPoint, PredictionErrors
from wattsmith.results.model_source import SourceEvaluation, SourceTraining


class TrainingSet(FromSweep):
    """What a model was learnt from."""

    default: Annotated[SettingRecord, "The setting that it predicts from."]
    method: Annotated[str | None, "The one method that was asked for."]
    workload_count: Annotated[int, "The workloads that were used."]
    program_count: Annotated[int, "The programs that they belong to."]
    setting_count: Annotated[int, "The settings other than the default."]
    counters: Annotated[list[str], "The counters that were used."]


class MethodWeights(TypedDict):
    """How much each method counts in a blend."""

    time: Annotated[dict[str, float], "For time."]
    energy: Annotated[dict[str, float], "For energy."]


class BlendWeights(TypedDict):
    """A model's two blends."""

    from_default: Annotated[MethodWeights, "From the default row alone."]
    with_more_rows: Annotated[MethodWeights, "When more rows are given."]


class TrainResult(TrainingSet):
    """A trained model."""

    model: Annotated[str, "The file that was written."]
    weights: Annotated[BlendWeights | None, "Null with `--source`."]
    held_out: Annotated[HeldOutErrors | None, "For the `model` and for the `mean` curve. Null with `--source`."]
    from_source: Annotated[SourceTraining | None, "The model of source. Null without `static_*` columns."]


class TaskErrors(TypedDict):
    """The errors when the model is given so many rows of each workload."""

    errors: Annotated[dict[str, PredictionErrors], "For the `model` and for each method."]


class ChoiceSummary(TypedDict):
    """What the settings chosen from the default row did, as measured."""

    broke_count: Annotated[int, "How many broke the limit."]
    kept_pct: Annotated[float | None, "The share of the best saving that the others kept. Null if there was none."]
    worst_slowdown_pct: Annotated[float, "The largest slowdown."]


class EvaluatedWorkload(TypedDict):
    """One workload, predicted from its default row without its program."""

    workload: Annotated[str, "Its name."]
    app: Annotated[str, "The program that it is a variant of."]
    errors: HeldOutErrors
    unlike: Annotated[list[str], "The ways in which it is unlike the other programs."]
    setting: Annotated[SettingRecord, "The chosen setting."]
    risk_pct: Annotated[float, "Its predicted chance of breaking the limit."]
    slowdown_pct: Annotated[float, "Its measured slowdown."]
    saved_pct: Annotated[float, "Its measured fall in the objective."]
    best_saved_pct: Annotated[float, "The largest fall in the objective within the limit."]
    broke: Annotated[bool, "Whether the chosen setting broke the limit."]
    points: Annotated[list[HeldOutPoint], "Up to about 5,000 over all workloads."]


class EvaluateResult(TrainingSet):
    """How well training does on held-out programs. With `--source`, the keys that may be absent are."""

    fold_count: NotRequired[Annotated[int, "It equals `program_count` when one program is held out at a time."]]
    objective: NotRequired[Annotated[str, "As asked for."]]
    max_slowdown_pct: NotRequired[Annotated[float, "As asked for."]]
    max_risk_pct: NotRequired[Annotated[float, "As asked for."]]
    from_default: NotRequired[Annotated[TaskErrors, "From the default row alone."]]
    with_two_rows: NotRequired[Annotated[TaskErrors | None, "With two more rows. Null without enough settings."]]
    choices: NotRequired[Annotated[ChoiceSummary, "How the chosen settings did."]]
    workloads: NotRequired[Annotated[list[EvaluatedWorkload], "One for each workload."]]
    from_source: Annotated[SourceEvaluation | None, "The model of source. Null without `static_*` columns."]


KINDS = {"train": TrainResult, "evaluate": EvaluateResult}
