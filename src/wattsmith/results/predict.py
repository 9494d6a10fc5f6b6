"""The result of `predict`."""

from typing import Annotated, Literal, NotRequired, TypedDict

from wattsmith.results.base import Interval, Notes, Result, SettingRecord
from wattsmith.results.model_errors import HeldOutErrors
from wattsmith.results.shell_commands import ShellCommands


class PredictedPoint(SettingRecord):
    """Time and energy at one setting. Both are 1 at the default."""

    basis: Annotated[Literal["predicted", "measured"], "Where they come from."]
    relative_time: Annotated[float, "The time."]
    relative_time_interval: Annotated[Interval | None, "At 90%. Null where measured."]
    relative_energy: Annotated[float, "The energy."]
    relative_energy_interval: Annotated[Interval | None, "At 90%. Null where measured."]
    on_front: Annotated[bool, "Whether it is in the Pareto set."]


class PredictedRow(PredictedPoint):
    """One workload at one setting."""

    workload: Annotated[str, "Its name."]


class PredictedWorkload(TypedDict):
    """One workload, and the setting to take for it."""

    workload: Annotated[str, "Its name."]
    row_count: Annotated[int, "Its measured rows that were used."]
    unlike: Annotated[list[str], "The ways in which it is unlike the training set."]
    setting: Annotated[SettingRecord, "The chosen setting."]
    changes: Annotated[bool, "Whether that differs from the default."]
    basis: Annotated[Literal["predicted", "measured"], "Where its figures come from."]
    risk_pct: Annotated[float, "The chance that it breaks the limit."]
    saved_pct: Annotated[float, "The fall in energy."]
    saved_interval_pct: Annotated[Interval | None, "At 90%. Null where measured."]
    slowdown_pct: Annotated[float, "The rise in time."]
    slowdown_interval_pct: Annotated[Interval | None, "At 90%. Null where measured."]
    commands: Annotated[ShellCommands, "What applies the setting."]
    fastest: Annotated[PredictedPoint, "One end of its Pareto set."]
    least_energy: Annotated[PredictedPoint, "The other end."]
    features: NotRequired[Annotated[dict[str, float], "From source: what was counted in it."]]


class PredictResult(Result):
    """Time and energy at every setting, from a kernel's source or from a few runs."""

    rows: Annotated[str, "The input: a sweep file, or the source."]
    model: Annotated[str, "The model's file, or its name."]
    code: Annotated[Literal["ir", "ptx"] | None, "For a model of source, what it counts instructions in."]
    credit: Annotated[str | None, "For a model of source, who measured its data."]
    gpu: Annotated[str | None, "The GPU that the model is of."]
    simulated: Annotated[bool, "True if the model's data or any row is."]
    default: Annotated[SettingRecord, "The setting that the model predicts from."]
    held_out: HeldOutErrors
    objective: Annotated[str, "As asked for."]
    max_slowdown_pct: Annotated[float, "As asked for."]
    max_risk_pct: Annotated[float, "As asked for."]
    notes: Notes
    workloads: Annotated[list[PredictedWorkload], "One for each workload."]
    predictions: Annotated[list[PredictedRow], "One for each workload and setting."]


KINDS = {"predict": PredictResult}
