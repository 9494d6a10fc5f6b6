"""How far predictions were from measurements, in the results of `model` and `predict`."""

from typing import Annotated, Literal, NotRequired, TypedDict

from wattsmith.results.base import SettingRecord

ERROR_KEYS: dict[str, Literal["time_error_pct", "energy_error_pct"]] = {
    "time": "time_error_pct",
    "energy": "energy_error_pct",
}


class PredictionErrors(TypedDict):
    """Errors on programs that were held out of training."""

    time_error_pct: Annotated[float, "The mean absolute error of time."]
    energy_error_pct: Annotated[float, "The mean absolute error of energy."]
    time_covered_pct: NotRequired[Annotated[float, "For the `model` in `evaluate`: how often its 90% interval held."]]
    energy_covered_pct: NotRequired[Annotated[float, "The same for energy."]]


HeldOutErrors = Annotated[dict[str, PredictionErrors], "For the `model` and for the `mean` curve."]


class HeldOutPoint(TypedDict):
    """A held-out workload at one setting. Each figure is 1 at the default."""

    setting: Annotated[SettingRecord, "The setting."]
    measured_time: Annotated[float, "From the sweep."]
    measured_energy: Annotated[float, "From the sweep."]
    relative_time: Annotated[float, "As predicted."]
    relative_energy: Annotated[float, "As predicted."]


def prediction_errors(time_pct: float, energy_pct: float) -> PredictionErrors:
    return PredictionErrors(time_error_pct=time_pct, energy_error_pct=energy_pct)
