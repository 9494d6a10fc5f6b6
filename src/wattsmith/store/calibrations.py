"""The last calibration of each GPU, kept as its result."""

import hashlib
import os
from pathlib import Path

from wattsmith.core.errors import BadInput, Denied
from wattsmith.core.text import source_name
from wattsmith.results.calibrate import CalibrateResult
from wattsmith.store.files import replace_json
from wattsmith.store.result import read_result
from wattsmith.store.schema import convert_result
from wattsmith.store.state import state_folder


def keep(gpu: str, result: CalibrateResult) -> Path:
    """`gpu` is one card's id, or a model's name."""
    path = _path(gpu)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_json(path, result)
    except OSError as error:
        raise Denied(f"{path} cannot be written ({error.strerror})") from error
    return path


def kept(*gpus: str) -> str | None:
    """The file of the first that has one."""
    return next((str(path) for path in map(_path, gpus) if os.path.isfile(path)), None)


def read_best_mhz(source: str) -> float:
    stored, name = read_result(source), source_name(source)
    result = convert_result(stored, CalibrateResult, name) if stored["kind"] == "calibrate" else None
    if not (result and 0 < result["best_mhz"] < 1e5):
        raise BadInput(f"{name} is not a calibration. Give what `wattsmith calibrate --json` wrote.")
    if not result["ridge_mhz"]:
        raise BadInput(f"{name} missed the ridge, and would mislead. Calibrate over more clocks.")
    return result["best_mhz"]


def _path(gpu: str) -> Path:
    return state_folder("calibrations") / f"{hashlib.sha256(ascii(gpu).encode()).hexdigest()[:24]}.json"
