"""Model files: JSON that holds numbers and names only, and is checked whole before it is used."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from wattsmith.core.errors import BadInput
from wattsmith.core.methods import METHODS
from wattsmith.core.text import STANDARD_INPUT, source_name
from wattsmith.core.version import VERSION
from wattsmith.models.curves import power_law
from wattsmith.models.curves.blend import Blend
from wattsmith.models.curves.examples import MAX_COUNTERS, MAX_WORKLOADS
from wattsmith.models.curves.inputs import POWER, Inputs
from wattsmith.models.curves.methods import Methods, by_setting, physics
from wattsmith.models.curves.model import CurveModel
from wattsmith.models.curves.roofline import RooflineModel, expected, loads
from wattsmith.models.curves.trees import LEAF, Trees
from wattsmith.models.records import Inconsistent, Number, StoredModel, Stretch, array, check, grid_fields, within
from wattsmith.models.source.model import SourceModel
from wattsmith.models.source.stored import StoredSourceModel, source_fields, source_model
from wattsmith.store.inputs import read_bytes
from wattsmith.store.schema import convert

FORMAT = 1
KIND, SOURCE_KIND = "curve model", "source model"
MAX_BYTES = 64 * 2**20
MAX_TREES, MAX_NODES = 1000, 200_000
REMEDY = "Give a file that `wattsmith model train` wrote."
IF_DAMAGED = "Copy it again, or train it again."

Index = Annotated[float, Meta(ge=0, le=MAX_NODES, multiple_of=1)]  # some tools write 3 as 3.0


class StoredBlend(Struct):
    weights: list[list[Annotated[float, Meta(ge=0, le=1)]]]
    stretch: Stretch


class StoredTrees(Struct):
    roots: Annotated[list[Index], Meta(min_length=1, max_length=MAX_TREES)]
    feature: list[Annotated[float, Meta(ge=-1, le=MAX_NODES, multiple_of=1)]]
    threshold: Annotated[list[Number], Meta(max_length=MAX_NODES)]
    left: list[Index]
    right: list[Index]
    value: list[Annotated[float, within(1e4)]]


class StoredCurveModel(StoredModel):
    from_default: StoredBlend
    with_more: StoredBlend
    counters: Annotated[list[str], Meta(max_length=2 * MAX_COUNTERS)]
    inputs: Annotated[list[list[Number]], Meta(min_length=2, max_length=MAX_WORKLOADS)]
    programs: list[Annotated[float, Meta(ge=0, lt=MAX_WORKLOADS, multiple_of=1)]]
    curves: list[list[Annotated[float, within(100)]]]
    roofline: list[Number]
    core_depths: list[Annotated[float, within(20)]]
    doubts: list[Annotated[float, within(10)]]  # `Methods.shape_scales`
    ideal: list[list[Annotated[float, within(100)]]]
    power_law: list[list[Annotated[float, within(1e6)]]]
    forest: StoredTrees
    boosted_time: StoredTrees
    boosted_energy: StoredTrees


class WithSource(Struct):
    source: StoredSourceModel


class Models(NamedTuple):
    """What one file holds, which is at least one of them."""

    of_runs: CurveModel | None
    of_source: SourceModel | None


def model_text(of_runs: CurveModel | None, of_source: SourceModel | None = None) -> str:
    document: dict[str, Any] = {"format": FORMAT, "kind": KIND if of_runs else SOURCE_KIND, "wattsmith": VERSION}
    if of_runs:
        document |= _fields(of_runs)
    if of_source:
        document["source"] = source_fields(of_source)
    return json.dumps(document, default=np.ndarray.tolist, allow_nan=False, separators=(",", ":")) + "\n"


def _fields(model: CurveModel) -> dict[str, Any]:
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
        "doubts": methods.shape_scales,
        "ideal": methods.ideal,
        "power_law": methods.power_law,
        "forest": asdict(methods.forest),
        "boosted_time": asdict(methods.boosted[0]),
        "boosted_energy": asdict(methods.boosted[1]),
    }


def read_model(path: str | Path) -> CurveModel:
    """The model that predicts from a measured run."""
    if model := read_models(path).of_runs:
        return model
    raise BadInput(f"{source_name(str(path))} predicts only from a kernel's source. Train one without --source.")


def read_models(path: str | Path) -> Models:
    source = "./-" if str(path) == STANDARD_INPUT else str(path)  # standard input belongs to the rows, or to a job
    name, data = source_name(source), read_bytes(source, MAX_BYTES, REMEDY)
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
        of_runs = _model(convert(document, StoredCurveModel, name, IF_DAMAGED)) if document["kind"] == KIND else None
        if of_runs and "source" not in document:
            return Models(of_runs, None)
        return Models(of_runs, source_model(convert(document, WithSource, name, IF_DAMAGED).source))
    except Inconsistent as error:
        raise BadInput(f'{name} is damaged: "{error}" is missing or wrong. {IF_DAMAGED}') from error


def _model(stored: StoredCurveModel) -> CurveModel:
    blends = _blend(stored.from_default, "from_default"), _blend(stored.with_more, "with_more")
    return CurveModel(_methods(stored), *blends, stored.errors_pct, stored.gpu, stored.simulated)


def _methods(stored: StoredCurveModel) -> Methods:
    grid, names, count = stored.grid(), stored.counters, len(stored.inputs)
    check(POWER in names and len(set(names)) == len(names), "counters")
    inputs = Inputs(names, array(stored.inputs, "inputs", count, len(names)))
    first = inputs.values[:1]
    means, sds = expected(loads(inputs, first).units.shape[1])
    parameters = array(stored.roofline, "roofline", len(means))
    check((np.abs(parameters - means) <= 6 * sds).all(), "roofline")
    roofline = RooflineModel(grid, parameters, array(stored.core_depths, "core_depths", len(grid)))
    width = by_setting(roofline, inputs, first).shape[1]
    return Methods(
        inputs,
        array(stored.programs, "programs", count).astype(np.intp),
        array(stored.curves, "curves", count, 2 * len(grid)),
        roofline,
        array(stored.doubts, "doubts", 2),
        array(stored.ideal, "ideal", count, len(grid)),
        array(stored.power_law, "power_law", len(grid), power_law.TERMS),
        _trees(stored.forest, "forest", physics(roofline, inputs, first).shape[1]),
        [_trees(stored.boosted_time, "boosted_time", width), _trees(stored.boosted_energy, "boosted_energy", width)],
    )


def _blend(stored: StoredBlend, key: str) -> Blend:
    weights = array(stored.weights, key, 2, len(METHODS))
    check(np.allclose(weights.sum(axis=1), 1), key)
    return Blend(weights, array(stored.stretch, key, 2, 2))


def _trees(stored: StoredTrees, key: str, width: int) -> Trees:
    count, roots = len(stored.threshold), np.array(stored.roots, np.intp)
    feature, left, right = array([stored.feature, stored.left, stored.right], key, 3, count).astype(np.intp)
    check(np.concatenate([roots, left, right]).max() < count and feature.max() < width, key)
    check(((feature == LEAF) | (np.minimum(left, right) > np.arange(count))).all(), key)  # so that every walk ends
    return Trees(roots, feature, np.array(stored.threshold), left, right, array(stored.value, key, count))
