"""A model of source as the JSON under a model file's `source`."""

from dataclasses import asdict
from typing import Any

import numpy as np

from wattsmith.core.methods import BALANCE, SVR
from wattsmith.models.checks import Damaged, check, grid_fields, grid_of, numbers, origin_of
from wattsmith.models.source.balance import RANKS, Balance, Line
from wattsmith.models.source.model import SourceModel
from wattsmith.models.source.svr import MAX_ROWS, Svr
from wattsmith.models.source.terms import fractions, terms, usable

MAX_LOG = 50  # of a ratio


def source_fields(model: SourceModel) -> dict[str, Any]:
    return {
        "gpu": model.gpu,
        "simulated": model.simulated,
        "credit": model.credit,
        "errors_pct": model.errors_pct,
        "code": model.code,
        "features": model.names,
        **grid_fields(model.grid),
        "stretch": model.stretch,
        "usual_mix": model.usual_mix,
        "furthest": model.furthest,
        SVR if isinstance(model.method, Svr) else BALANCE: asdict(model.method),
    }


def source_model(document: Any) -> SourceModel:
    check(isinstance(document, dict), "source")
    code, names, credit = document.get("code"), document.get("features"), document.get("credit")
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise Damaged("features")
    check(usable(names) == names, "features")
    check(code in ("ir", "ptx"), "code")
    check(isinstance(credit, str | None), "credit")
    grid, blank = grid_of(document), dict.fromkeys(names, 0.0)
    count, stretch = len(terms(blank, names)), numbers(document, "stretch", (2, 2), 100)
    check(stretch.min() > 0, "stretch")
    return SourceModel(
        grid,
        code,
        names,
        _svr(document, len(grid), len(fractions(blank, names)) + 3)
        if SVR in document
        else _balance(document, len(grid), count),
        stretch,
        numbers(document, "usual_mix", (count - 1,), 1),
        float(numbers(document, "furthest", ())),
        numbers(document, "errors_pct", (4,)).tolist(),
        *origin_of(document),
        credit,
    )


def _balance(document: dict[str, Any], settings: int, count: int) -> Balance:
    def line(key: str, width: int) -> Line:
        weights, sd = numbers(document, f"{BALANCE}.{key}.weights", (width + 1,), 1e4), f"{BALANCE}.{key}.sd"
        return Line(weights, float(numbers(document, sd, (), 100)))

    scale = numbers(document, f"{BALANCE}.level_scale", (2,), MAX_LOG)
    check(scale[1] >= 0.01, f"{BALANCE}.level_scale")
    return Balance(
        line("rank", count),
        line("rank_given_level", count + 1),
        line("level", count),
        scale,
        numbers(document, f"{BALANCE}.times", (len(RANKS), settings), MAX_LOG),
        numbers(document, f"{BALANCE}.powers", (3, settings), MAX_LOG),
        numbers(document, f"{BALANCE}.scatter", (2 * settings,), MAX_LOG),
    )


def _svr(document: dict[str, Any], settings: int, width: int) -> Svr:
    energy, bounds = numbers(document, f"{SVR}.energy", (None,), 1e6), numbers(document, f"{SVR}.bounds", (2, 2), 1e4)
    check(0 < len(energy) <= MAX_ROWS + 1, f"{SVR}.energy")
    check(bounds.min() > 0, f"{SVR}.bounds")
    # Where every row lies within the tube there is no support vector.
    vectors = (
        numbers(document, f"{SVR}.vectors", (len(energy) - 1, width), 1) if len(energy) > 1 else np.empty((0, width))
    )
    scatter = numbers(document, f"{SVR}.scatter", (2 * settings,), MAX_LOG)
    return Svr(numbers(document, f"{SVR}.speedup", (width + 1,), 1e9), vectors, energy, bounds, scatter)
