"""Turn the bundled prior, or a trained model, into what the governor starts from."""

import math
import re
from collections.abc import Callable

import numpy as np

from wattsmith.control.options import ControlOptions, Predictor
from wattsmith.control.policy import GpuFacts
from wattsmith.core.prediction import Prediction
from wattsmith.core.setting import AS_FOUND
from wattsmith.core.sweep import Point
from wattsmith.governor import grid, priors
from wattsmith.governor.grid import KNOTS, Array
from wattsmith.governor.hunch import MAX_TRUST, Hunch, Look
from wattsmith.models.bundled import USUAL_LOAD, Fitted, bundled, load_of

BUNDLED_TRUST = 0.7
DOUBTED = 0.5  # the factor on a model's trust, for each reason to doubt it
SLOPES_AT = np.array([0.15, 0.45])
DEEPEST = 0.7
MAX_PLACES = 16
MIN_SD, MIN_SHARE = 0.005, 0.05  # of a prediction, whatever it claims: anywhere, and of its depth


def hunch_for(
    options: ControlOptions, gpu: GpuFacts, look: Look, note: Callable[[str], None]
) -> tuple[str, Hunch | None]:
    """Which prior a phase on this GPU starts from, and what that says."""
    if options.prior is None:
        return "none", None
    if not isinstance(options.prior, Fitted | str):
        try:
            return "model", _from_model(options.prior, gpu, look, note)
        except Exception as error:  # the generic prior is always enough to steer by
            note(f"The model gave no prediction ({str(error)!r}), so the bundled prior is used.")
    fitted = options.prior if isinstance(options.prior, Fitted) else bundled()
    features = shape_features(look.generic, load_of(look.power_w, gpu.limit_w))
    return "bundled", Hunch(BUNDLED_TRUST, features @ np.array(fitted.tilt), fitted.peaks)


def shape_features(time: priors.Prior, load: float) -> Array:
    """For each shape: its slopes near the top clock and further down, their products, and each with the load."""
    rows = grid.rows(SLOPES_AT, np.zeros(2, dtype=np.intp), 1)
    near, far = rows @ time.shapes[:, : len(KNOTS)].T / SLOPES_AT[:, None]
    extra = load - USUAL_LOAD
    return np.column_stack([near, far, near**2, far**2, near * far, extra * near, extra * far])


def _from_model(model: Predictor, gpu: GpuFacts, look: Look, note: Callable[[str], None]) -> Hunch:
    shares = {"gpu_utilization": look.gpu.utilisation, "mem_copy_utilization": look.gpu.mem_utilisation}
    counters = {name: 100 * share for name, share in shares.items() if share is not None}
    prediction = model.predict(Point(AS_FOUND, None, look.power_w, None, counters))
    if not all(np.isfinite(part).all() for part in (prediction.log_time, prediction.log_energy, prediction.covariance)):
        raise ValueError("its figures are not numbers")
    trust, name = MAX_TRUST, gpu.name
    if model.gpu and not _same_gpu(model.gpu, name):
        trust *= DOUBTED
        note(f"The model was trained on {model.gpu!r} and this GPU is {name!r}, so it is trusted less.")
    if prediction.unlike:
        trust *= DOUBTED
        note("The job is unlike those that the model was trained on, so it is trusted less.")
    return Hunch(trust, _log_odds(prediction, look, gpu.limit_w))


def _log_odds(prediction: Prediction, look: Look, limit_w: float | None) -> Array:
    """How well each generic shape agrees with the times that are predicted."""
    at, levels, clock_depths, limit_depths = _places(prediction, look, limit_w)
    log_time = prediction.log_time[at]
    # A sweep of limits does not say what became of the clock, so it is taken to have fallen as the power did.
    by_power = np.interp(log_time - prediction.log_energy[at], -priors.power_by_clock([0.0]).shapes[0], KNOTS)
    depths = np.maximum(clock_depths, by_power * (limit_depths > 0))
    rows = grid.rows(depths, levels, len(look.mem_depths))
    least = MIN_SD**2 * np.eye(len(depths)) + MIN_SHARE**2 * np.outer(depths, depths)
    inverse = np.linalg.inv(rows @ look.generic.spread @ rows.T + prediction.covariance[np.ix_(at, at)] + least)
    errors = log_time - look.generic.shapes @ rows.T
    log_odds: Array = -((errors @ inverse) * errors).sum(axis=1) / 2
    return log_odds


def _same_gpu(trained: str, name: str) -> bool:
    """A sweep file may name a GPU more briefly than its driver does."""
    fewer, more = sorted((set(re.findall(r"[a-z0-9]+", text.lower())) for text in (trained, name)), key=len)
    return fewer <= more


def _places(
    prediction: Prediction, look: Look, limit_w: float | None
) -> tuple[grid.Indices, grid.Indices, Array, Array]:
    """A few of its settings that lie below those found: their indices, memory levels, and depths of clock and limit."""
    default, places = prediction.default, []
    for at, setting in enumerate(prediction.settings):
        clock = _depth(setting.core_mhz, default.core_mhz or look.gpu.core_mhz)
        memory = _depth(setting.mem_mhz, default.mem_mhz or look.gpu.mem_mhz)
        limit = _depth(setting.power_limit_w, default.power_limit_w or limit_w)
        apart = np.abs(np.array(look.mem_depths) - memory)
        if apart.min() < 0.05 and min(clock, limit) >= 0 and 0 < max(clock, limit, memory) <= DEEPEST:
            places.append((int(apart.argmin()), clock, limit, at))
    if not places:
        raise ValueError("it knows no setting below those that were found")
    table = np.array(sorted(places)[:: math.ceil(len(places) / MAX_PLACES)])
    return table[:, 3].astype(np.intp), table[:, 0].astype(np.intp), table[:, 1], table[:, 2]


def _depth(value: float | None, top: float | None) -> float:
    return math.log(top / value) if top and value else 0.0
