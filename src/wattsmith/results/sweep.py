"""The result of `sweep`."""

from typing import Annotated, NotRequired, TypedDict

from wattsmith.results.base import Notes, Result, SettingRecord
from wattsmith.results.goal import GoalKeys
from wattsmith.results.trials import ClusterKeys, Restored, Started


class SweptSetting(TypedDict):
    """The mean of one setting's valid trials."""

    setting: Annotated[SettingRecord, "What was asked for."]
    params: Annotated[dict[str, str], "The value of each `--param`."]
    repeats: Annotated[int, "How many trials."]
    time_s: Annotated[float, "Of a trial."]
    power_w: Annotated[float, "Of one GPU."]
    energy_j: Annotated[float, "Of one GPU, over a trial."]
    slowdown_pct: Annotated[
        float | None, "Against the default: the setting as found, with the first value of each `--param`."
    ]
    saved_pct: Annotated[float | None, "Of the default's energy."]


class SweepResult(Result, GoalKeys, ClusterKeys):
    """From `sweep`. It is written unless the exit status is Wattsmith's own error."""

    simulated: Annotated[bool, "Whether the GPU was simulated."]
    command: Annotated[list[str], "The command line in full, with its secrets masked."]
    host: Annotated[str, "The machine where the command was given."]
    started: Started
    exit_status: Annotated[int, "0, that of a run that failed, or 128 plus the signal that stopped it."]
    file: Annotated[str, "The sweep file."]
    workload: Annotated[str, "As in the file."]
    app: Annotated[str, "As in the file."]
    gpu: Annotated[str | None, "The GPU's model. Null until the file has a trial."]
    gpu_count: Annotated[int | None, "How many the job works on. Null until the file has a trial."]
    span: Annotated[str | None, "`steps`, `work` or `command`. Null until the file has a trial."]
    host_w: NotRequired[Annotated[float, "As `--host-watts` gave it. The figures of `settings` leave it out."]]
    finished: Annotated[bool, "False if a signal or the job's failure stopped it."]
    restored: Restored
    trials: Annotated[int, "The workload's valid trials in the file."]
    new_trials: Annotated[int, "Those of them that this command added."]
    suspect_trials: Annotated[int, "The workload's trials whose setting did not hold."]
    settings: Annotated[list[SweptSetting], "The default, and then the fastest first."]
    failed_params: Annotated[list[dict[str, str]], "The combinations of parameters with which the job failed."]
    notes: Notes


KINDS = {"sweep": SweepResult}
