"""The records of `model train` and `model evaluate` that describe a model of kernel source."""

from typing import Annotated, Literal, TypedDict

from wattsmith.results.base import SettingRecord
from wattsmith.results.model_errors import HeldOutErrors, HeldOutPoint, PredictionErrors


class SourceTrainingSet(TypedDict):
    """The kernels that a model of source was given."""

    code: Annotated[Literal["ir", "ptx"], "What their instructions were counted in."]
    features: Annotated[list[str], "The features that are used."]
    workload_count: Annotated[int, "The kernels."]
    program_count: Annotated[int, "The programs that they belong to."]


class SourceTraining(SourceTrainingSet):
    """A trained model of source."""

    method: Annotated[str, "`balance` or `svr`."]
    held_out: HeldOutErrors


class MemoryClockErrors(TypedDict):
    """Root-mean-square errors at one memory clock."""

    mem_mhz: Annotated[int | None, "The clock."]
    speedup_rmse_pct: Annotated[float, "Of speedup."]
    energy_rmse_pct: Annotated[float, "Of energy."]


class FrontGap(TypedDict):
    """How far one end of the predicted Pareto set is from the true one."""

    speedup: Annotated[float, "In speedup."]
    energy: Annotated[float, "In energy."]


class SourceErrors(PredictionErrors):
    """One predictor's errors, with the metrics of Fan, Cosenza and Juurlink. Each is a mean over the kernels."""

    by_memory: Annotated[list[MemoryClockErrors], "For each memory clock."]
    coverage_difference: Annotated[
        float,
        "The area that the true front dominates and the predicted settings, as measured, do not. "
        "It is taken from speedup 0 and energy 2.",
    ]
    fastest_gap: Annotated[FrontGap, "At the fastest end."]
    least_energy_gap: Annotated[FrontGap, "At the end of least energy."]
    energy_excess_pct: Annotated[float, "How much more the predicted least-energy setting uses than the true one."]
    beats_default_pct: Annotated[
        float | None, "The share of predicted settings that are really faster than the default, or really use less."
    ]
    front_size: Annotated[float, "The number of settings in the predicted set."]
    true_front_size: Annotated[float, "The number in the true set."]


class BestSingleSetting(TypedDict):
    """The one setting that is best for all kernels, with hindsight."""

    setting: Annotated[SettingRecord, "The setting."]
    energy_excess_pct: Annotated[float, "How much more it uses than each kernel's least."]


class KernelPoint(HeldOutPoint):
    """A held-out kernel at one setting."""

    on_true_front: Annotated[bool, "Whether it is in the measured Pareto set."]
    on_front: Annotated[bool, "Whether it is in the model's."]
    on_svr_front: Annotated[bool, "Whether it is in the SVR pair's."]


class EvaluatedKernel(PredictionErrors):
    """The model's errors for one held-out kernel."""

    workload: Annotated[str, "Its name."]
    app: Annotated[str, "The program that it belongs to."]
    coverage_difference: Annotated[float, "As for all kernels."]
    energy_excess_pct: Annotated[float, "As for all kernels."]
    points: Annotated[list[KernelPoint], "Those on a front, and up to about 5,000 others over all kernels."]


class SourceEvaluation(SourceTrainingSet):
    """How well source predicts kernels that played no part in training."""

    fold_count: Annotated[int | None, "The groups of programs that were held out in turn. Null with `--train`."]
    trained_on: Annotated[str | None, "The file that `--train` named."]
    errors: Annotated[dict[str, SourceErrors], "For the `model`, `with_one_run`, the `svr` pair and the `mean` curve."]
    best_single: Annotated[BestSingleSetting, "A baseline that needs no model."]
    workloads: Annotated[list[EvaluatedKernel], "One for each kernel."]
