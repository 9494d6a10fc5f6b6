"""The result of `calibrate`."""

from typing import Annotated, Literal, NotRequired, TypedDict

from wattsmith.results.base import Notes, Result
from wattsmith.results.trials import Restored

CalibrationBasis = Literal["measured", "replayed", "simulated"]


class PowerModelRecord(TypedDict):
    """P(f) = min(max_w, idle_w + w_per_mhz * f * v^2), where v = 1 + rise_per_mhz * max(0, f - ridge_mhz)."""

    idle_w: Annotated[float, "The power that does not depend on the clock."]
    w_per_mhz: Annotated[float, "The slope below the ridge."]
    ridge_mhz: Annotated[float, "Where the voltage begins to rise."]
    rise_per_mhz: Annotated[float, "How fast it rises."]
    max_w: Annotated[float | None, "The power limit, if the readings show one."]


class FittedPower(TypedDict):
    """A point of the fitted curve."""

    core_mhz: Annotated[float, "The core clock."]
    fitted_w: Annotated[float, "The model's power."]


class CalibrationPoint(TypedDict):
    """The readings at one clock."""

    core_mhz: Annotated[int, "The clock that was asked for."]
    achieved_mhz: Annotated[int | None, "The clock that ran."]
    reached: Annotated[bool, "Whether the two are within 2%."]
    power_w: Annotated[float | None, "As it was read."]
    fitted_w: Annotated[float, "The model's power at the clock that ran."]
    time_s: Annotated[float | None, "Of one launch."]
    energy_j: Annotated[float | None, "Of one launch."]


class CalibrateResult(Result):
    """From `calibrate`."""

    basis: Annotated[CalibrationBasis, "How its readings were found."]
    source: Annotated[str | None, "The file of `--from`."]
    gpu: Annotated[str | None, "The GPU's model."]
    work: Annotated[str, "What ran on it."]
    ridge_mhz: Annotated[int | None, "The clock above which the voltage rises. Null if the sweep misses it."]
    best_mhz: Annotated[int, "The clock of least energy for compute-bound work."]
    clocks_mhz: Annotated[list[int], "The clocks that are worth tuning."]
    offered_count: Annotated[int, "How many clocks they were chosen from."]
    error_pct: Annotated[float, "The model's mean absolute error."]
    model: Annotated[PowerModelRecord, "The fit."]
    points: Annotated[list[CalibrationPoint], "Each clock that was measured."]
    curve: Annotated[list[FittedPower], "The model at 60 clocks."]
    notes: Notes
    restored: NotRequired[Restored]
    kept: Annotated[str | None, "The file that holds it for `tune`."]


KINDS = {"calibrate": CalibrateResult}
