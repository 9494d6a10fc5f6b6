"""Model files: JSON that holds numbers and names only, and is checked whole before it is used."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wattsmith.core.errors import BadInput
from wattsmith.core.methods import METHODS
from wattsmith.core.text import source_name
from wattsmith.core.version import VERSION
from wattsmith.models.checks import Damaged, check, grid_fields, grid_of, numbers, origin_of, whole
from wattsmith.models.curves import power_law
from wattsmith.models.curves.blend import Blend
from wattsmith.models.curves.examples import MAX_COUNTERS, MAX_WORKLOADS
from wattsmith.models.curves.inputs import POWER, Inputs
from wattsmith.models.curves.methods import Methods, by_setting, physics
from wattsmith.models.curves.model import Model
from wattsmith.models.curves.roofline import Roofline, expected, loads
from wattsmith.models.curves.trees import LEAF, Trees
from wattsmith.models.source.model import SourceModel
from wattsmith.models.source.stored import source_fields, source_model

FORMAT = 1
KIND, SOURCE_KIND = "curve model", "source model"
MAX_BYTES = 64 * 2**20
MAX_TREES, MAX_NODES = 1000, 200_000
REMEDY = "Give a file that `wattsmith model train` wrote."


class Models(NamedTuple):
    """What one file holds, which is at least one of them."""

    of_runs: Model | None
    of_source: SourceModel | None


def model_text(of_runs: Model | None, of_source: SourceModel | None = None) -> str:
    document: dict[str, Any] = {"format": FORMAT, "kind": KIND if of_runs else SOURCE_KIND, "wattsmith": VERSION}
    if of_runs:
        document |= _fields(of_runs)
    if of_source:
        document["source"] = source_fields(of_source)
    return json.dumps(document, default=np.ndarray.tolist, allow_nan=False, separators=(",", ":")) + "\n"


def _fields(model: Model) -> dict[str, Any]:
    methods = model.methods
    return {
        "gpu": model.gpu,
        "simulated": model.simulated,
        "errors_pct": model.errors_pct,
        **grid_fields(model.grid),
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


def read_model(path: str | Path) -> Model:
    """The model that predicts from a measured run."""
    if model := read_models(path).of_runs:
        return model
    raise BadInput(f"{source_name(str(path))} predicts only from a kernel's source. Train one without --source.")


def read_models(path: str | Path) -> Models:
    name = source_name(str(path))
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{name} cannot be read ({error.strerror}). {REMEDY}") from error
    if len(data) > MAX_BYTES:
        raise BadInput(f"{name} is over {MAX_BYTES >> 20} MiB, which is too large for a model. {REMEDY}")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} is not a model: it is not JSON, or is cut short. {REMEDY}") from error
    if not (isinstance(document, dict) and document.get("kind") in (KIND, SOURCE_KIND)):
        raise BadInput(f'{name} is not a model: its "kind" is not "{KIND}". {REMEDY}')
    if isinstance(version := document.get("format"), int | float) and version > FORMAT:
        raise BadInput(f"{name} has format {version}, and this release reads format {FORMAT}. Upgrade Wattsmith.")
    try:
        check(document.get("format") == FORMAT, "format")
        of_runs = _model(document) if document["kind"] == KIND else None
        return Models(of_runs, source_model(document.get("source")) if "source" in document or not of_runs else None)
    except Damaged as error:
        raise BadInput(
            f'{name} is damaged: "{error}" is missing or wrong. Copy it again, or train it again.'
        ) from error


def _model(document: dict[str, Any]) -> Model:
    gpu, simulated = origin_of(document)
    blends = (_blend(document, key) for key in ("from_default", "with_more"))
    errors_pct = numbers(document, "errors_pct", (4,)).tolist()
    return Model(_methods(document), next(blends), next(blends), errors_pct, gpu, simulated)


def _methods(document: dict[str, Any]) -> Methods:
    grid, inputs = grid_of(document), _inputs(document)
    count, first = len(inputs.values), inputs.values[:1]
    means, sds = expected(loads(inputs, first).units.shape[1])
    parameters = numbers(document, "roofline", means.shape)
    check((np.abs(parameters - means) <= 6 * sds).all(), "roofline")
    roofline = Roofline(grid, parameters, numbers(document, "core_depths", (len(grid),), 20))
    boosted_width = by_setting(roofline, inputs, first).shape[1]
    return Methods(
        inputs,
        whole(document, "programs", count, 0, MAX_WORKLOADS),
        numbers(document, "curves", (count, 2 * len(grid)), 100),
        roofline,
        numbers(document, "doubts", (2,), 10),
        numbers(document, "ideal", (count, len(grid)), 100),
        numbers(document, "power_law", (len(grid), power_law.TERMS), 1e6),
        _trees(document, "forest", physics(roofline, inputs, first).shape[1]),
        [_trees(document, key, boosted_width) for key in ("boosted_time", "boosted_energy")],
    )


def _inputs(document: dict[str, Any]) -> Inputs:
    names = document.get("counters")
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names) and POWER in names):
        raise Damaged("counters")
    check(len(set(names)) == len(names) <= 2 * MAX_COUNTERS, "counters")
    values = numbers(document, "inputs", (None, len(names)))
    check(2 <= len(values) <= MAX_WORKLOADS, "inputs")
    return Inputs(names, values)


def _blend(document: dict[str, Any], key: str) -> Blend:
    weights = numbers(document, f"{key}.weights", (2, len(METHODS)), 1)
    stretch = numbers(document, f"{key}.stretch", (2, 2), 100)
    check(weights.min() >= 0 and np.allclose(weights.sum(axis=1), 1) and stretch.min() > 0, key)
    return Blend(weights, stretch)


def _trees(document: dict[str, Any], key: str, width: int) -> Trees:
    threshold = numbers(document, f"{key}.threshold", (None,))
    count = len(threshold)
    feature = whole(document, f"{key}.feature", count, LEAF, width)
    left, right = (whole(document, f"{key}.{side}", count, 0, count) for side in ("left", "right"))
    roots = whole(document, f"{key}.roots", None, 0, count)
    check(count <= MAX_NODES and 0 < len(roots) <= MAX_TREES, key)
    check(((feature == LEAF) | (np.minimum(left, right) > np.arange(count))).all(), key)  # so that every walk ends
    return Trees(roots, feature, threshold, left, right, numbers(document, f"{key}.value", (count,), 1e4))
