"""A model of source as the JSON under a model file's `source`."""

from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from wattsmith.core.methods import BALANCE, SVR
from wattsmith.models.records import Inconsistent, Number, StoredModel, Stretch, array, check, grid_fields, within
from wattsmith.models.source.balance import RANKS, Balance, LinearFit
from wattsmith.models.source.model import SourceModel
from wattsmith.models.source.svr import MAX_ROWS, Svr
from wattsmith.models.source.terms import Code, fractions, terms, usable

LogRatio = Annotated[float, within(50)]


class StoredLine(Struct):
    weights: list[Annotated[float, within(1e4)]]
    sd: Annotated[float, within(100)]


class StoredBalance(Struct):
    rank: StoredLine
    rank_given_level: StoredLine
    level: StoredLine
    level_scale: tuple[LogRatio, Annotated[float, Meta(ge=0.01, le=50)]]
    times: list[list[LogRatio]]
    powers: list[list[LogRatio]]
    scatter: list[LogRatio]


class StoredSvr(Struct):
    speedup: list[Annotated[float, within(1e9)]]
    vectors: list[list[Annotated[float, within(1)]]]
    energy: Annotated[list[Annotated[float, within(1e6)]], Meta(min_length=1, max_length=MAX_ROWS + 1)]
    bounds: list[list[Annotated[float, Meta(gt=0, le=1e4)]]]
    scatter: list[LogRatio]


class StoredSourceModel(StoredModel):
    code: Code
    features: Annotated[list[str], Meta(min_length=1)]
    stretch: Stretch
    usual_mix: list[Annotated[float, within(1)]]
    furthest: Number
    credit: str | None = None
    balance: StoredBalance | None = None
    svr: StoredSvr | None = None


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


def source_model(stored: StoredSourceModel) -> SourceModel:
    grid, names, blank = stored.grid(), stored.features, dict.fromkeys(stored.features, 0.0)
    check(usable(names) == names, "features")
    count = len(terms(blank, names))
    method: Balance | Svr
    if stored.svr:
        method = _svr(stored.svr, len(grid), len(fractions(blank, names)) + 3)
    elif stored.balance:
        method = _balance(stored.balance, len(grid), count)
    else:
        raise Inconsistent(BALANCE)
    stretch, usual_mix = array(stored.stretch, "stretch", 2, 2), array(stored.usual_mix, "usual_mix", count - 1)
    origin = stored.gpu, stored.simulated, stored.credit
    return SourceModel(
        grid, stored.code, names, method, stretch, usual_mix, stored.furthest, stored.errors_pct, *origin
    )


def _balance(stored: StoredBalance, settings: int, count: int) -> Balance:
    def line(own: StoredLine, width: int) -> LinearFit:
        return LinearFit(array(own.weights, BALANCE, width + 1), own.sd)

    return Balance(
        line(stored.rank, count),
        line(stored.rank_given_level, count + 1),
        line(stored.level, count),
        np.array(stored.level_scale),
        array(stored.times, BALANCE, len(RANKS), settings),
        array(stored.powers, BALANCE, 3, settings),
        array(stored.scatter, BALANCE, 2 * settings),
    )


def _svr(stored: StoredSvr, settings: int, width: int) -> Svr:
    return Svr(
        array(stored.speedup, SVR, width + 1),
        array(stored.vectors, SVR, len(stored.energy) - 1, width),  # none, where every row lies within the tube
        np.array(stored.energy),
        array(stored.bounds, SVR, 2, 2),
        array(stored.scatter, SVR, 2 * settings),
    )
