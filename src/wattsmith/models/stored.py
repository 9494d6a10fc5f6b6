"""Model files: JSON that holds numbers and names only, and is checked whole before it is used."""

import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from wattsmith.core.errors import BadInput
from wattsmith.core.methods import METHODS
from wattsmith.core.setting import Setting
from wattsmith.core.version import VERSION
from wattsmith.models.curves import power_law
from wattsmith.models.curves.blend import Blend
from wattsmith.models.curves.examples import MOST_COUNTERS, MOST_SETTINGS, MOST_WORKLOADS
from wattsmith.models.curves.grid import Array, Grid, Indices
from wattsmith.models.curves.inputs import LARGEST, POWER, Inputs
from wattsmith.models.curves.methods import Methods, by_setting, physics
from wattsmith.models.curves.model import Model
from wattsmith.models.curves.roofline import Roofline, expected, loads
from wattsmith.models.curves.trees import LEAF, Trees
from wattsmith.store.result import source_name

FORMAT = 1
KIND = "curve model"
MOST_BYTES = 64 * 2**20
MOST_TREES, MOST_NODES = 1000, 200_000
REMEDY = "Give a file that `wattsmith model train` wrote."


def model_text(model: Model) -> str:
    methods = model.methods
    document = {
        "format": FORMAT,
        "kind": KIND,
        "wattsmith": VERSION,
        "gpu": model.gpu,
        "simulated": model.simulated,
        "errors_pct": model.errors_pct,
        "default": asdict(model.default),
        "settings": [asdict(setting) for setting in model.settings],
        "from_default": asdict(model.from_default),
        "with_more": asdict(model.with_more),
        "counters": methods.inputs.names,
        "inputs": methods.inputs.values,
        "programs": methods.programs,
        "curves": methods.curves,
        "roofline": methods.roofline.parameters,
        "core_depths": methods.roofline.core_depths,
        "doubts": methods.doubts,
        "ideal": methods.ideal,
        "power_law": methods.power_law,
        "forest": asdict(methods.forest),
        "boosted_time": asdict(methods.boosted[0]),
        "boosted_energy": asdict(methods.boosted[1]),
    }
    return json.dumps(document, default=np.ndarray.tolist, allow_nan=False, separators=(",", ":")) + "\n"


def read_model(path: str | Path) -> Model:
    name = source_name(str(path))
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{name} cannot be read ({error.strerror}). {REMEDY}") from error
    if len(data) > MOST_BYTES:
        raise BadInput(f"{name} is over {MOST_BYTES >> 20} MiB, which is too large for a model. {REMEDY}")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} is not a model: it is not JSON, or is cut short. {REMEDY}") from error
    if not (isinstance(document, dict) and document.get("kind") == KIND):
        raise BadInput(f'{name} is not a model: its "kind" is not "{KIND}". {REMEDY}')
    if isinstance(version := document.get("format"), int | float) and version > FORMAT:
        raise BadInput(f"{name} has format {version}, and this release reads format {FORMAT}. Upgrade Wattsmith.")
    try:
        return _model(document)
    except _Damaged as error:
        raise BadInput(
            f'{name} is damaged: "{error}" is missing or wrong. Copy it again, or train it again.'
        ) from error


class _Damaged(Exception):
    """Its message is the key."""


def _check(sound: object, key: str) -> None:
    if not sound:
        raise _Damaged(key)


def _model(document: dict[str, Any]) -> Model:
    gpu, simulated = document.get("gpu"), document.get("simulated")
    _check(document.get("format") == FORMAT, "format")
    _check(isinstance(gpu, str | None), "gpu")
    _check(isinstance(simulated, bool), "simulated")
    blends = (_blend(document, key) for key in ("from_default", "with_more"))
    errors_pct = _numbers(document, "errors_pct", (4,)).tolist()
    return Model(_methods(document), next(blends), next(blends), errors_pct, gpu, bool(simulated))


def _methods(document: dict[str, Any]) -> Methods:
    grid, inputs = _grid(document), _inputs(document)
    count, first = len(inputs.values), inputs.values[:1]
    means, sds = expected(loads(inputs, first).units.shape[1])
    parameters = _numbers(document, "roofline", means.shape)
    _check((np.abs(parameters - means) <= 6 * sds).all(), "roofline")
    roofline = Roofline(grid, parameters, _numbers(document, "core_depths", (len(grid),), 20))
    boosted_width = by_setting(roofline, inputs, first).shape[1]
    return Methods(
        inputs,
        _whole(document, "programs", count, 0, MOST_WORKLOADS),
        _numbers(document, "curves", (count, 2 * len(grid)), 100),
        roofline,
        _numbers(document, "doubts", (2,), 10),
        _numbers(document, "ideal", (count, len(grid)), 100),
        _numbers(document, "power_law", (len(grid), power_law.TERMS), 1e6),
        _trees(document, "forest", physics(roofline, inputs, first).shape[1]),
        [_trees(document, key, boosted_width) for key in ("boosted_time", "boosted_energy")],
    )


def _grid(document: dict[str, Any]) -> Grid:
    listed = document.get("settings")
    if not (isinstance(listed, list) and 0 < len(listed) <= MOST_SETTINGS):
        raise _Damaged("settings")
    grid = Grid(_setting(document.get("default"), "default"), [_setting(one, "settings") for one in listed])
    _check(grid.distances.min() > 1e-3, "settings")
    return grid


def _setting(knobs: Any, key: str) -> Setting:
    _check(isinstance(knobs, dict), key)
    core, mem, limit = values = [knobs.get(field.name) for field in fields(Setting)]
    _check(all(value is None or (type(value) in (int, float) and 1 <= value < 1e7) for value in values), key)
    return Setting(core and round(core), mem and round(mem), limit)


def _inputs(document: dict[str, Any]) -> Inputs:
    names = document.get("counters")
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names) and POWER in names):
        raise _Damaged("counters")
    _check(len(set(names)) == len(names) <= 2 * MOST_COUNTERS, "counters")
    values = _numbers(document, "inputs", (None, len(names)))
    _check(2 <= len(values) <= MOST_WORKLOADS, "inputs")
    return Inputs(names, values)


def _blend(document: dict[str, Any], key: str) -> Blend:
    weights = _numbers(document, f"{key}.weights", (2, len(METHODS)), 1)
    stretch = _numbers(document, f"{key}.stretch", (2, 2), 100)
    _check(weights.min() >= 0 and np.allclose(weights.sum(axis=1), 1) and stretch.min() > 0, key)
    return Blend(weights, stretch)


def _trees(document: dict[str, Any], key: str, width: int) -> Trees:
    threshold = _numbers(document, f"{key}.threshold", (None,))
    count = len(threshold)
    feature = _whole(document, f"{key}.feature", count, LEAF, width)
    left, right = (_whole(document, f"{key}.{side}", count, 0, count) for side in ("left", "right"))
    roots = _whole(document, f"{key}.roots", None, 0, count)
    _check(count <= MOST_NODES and 0 < len(roots) <= MOST_TREES, key)
    _check(((feature == LEAF) | (np.minimum(left, right) > np.arange(count))).all(), key)  # so that every walk ends
    return Trees(roots, feature, threshold, left, right, _numbers(document, f"{key}.value", (count,), 1e4))


def _whole(document: dict[str, Any], key: str, count: int | None, least: int, beyond: int) -> Indices:
    values = _numbers(document, key, (count,))
    _check(((least <= values) & (values < beyond) & (values % 1 == 0)).all(), key)
    return values.astype(np.intp)


def _numbers(document: dict[str, Any], key: str, shape: tuple[int | None, ...], largest: float = LARGEST) -> Array:
    found: Any = document
    try:
        for part in key.split("."):
            found = found[part]
        values = np.array(found, dtype=float)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise _Damaged(key) from error
    fits = values.ndim == len(shape) and all(want in (None, has) for want, has in zip(shape, values.shape, strict=True))
    _check(fits and (np.abs(values) <= largest).all(), key)
    return values
