"""Take the parts of a model file out of its JSON, refusing whatever is of the wrong shape or size."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np

from wattsmith.core.setting import Setting
from wattsmith.models.curves.examples import MAX_SETTINGS
from wattsmith.models.curves.grid import Array, Grid, Indices
from wattsmith.models.curves.inputs import LARGEST


class Damaged(Exception):
    """Its message is the key."""


def check(sound: object, key: str) -> None:
    if not sound:
        raise Damaged(key)


def grid_fields(grid: Grid) -> dict[str, Any]:
    return {"default": asdict(grid.default), "settings": [asdict(setting) for setting in grid.settings]}


def origin_of(document: dict[str, Any]) -> tuple[str | None, bool]:
    """The GPU, and whether it was simulated."""
    gpu, simulated = document.get("gpu"), document.get("simulated")
    check(isinstance(gpu, str | None), "gpu")
    check(isinstance(simulated, bool), "simulated")
    return gpu, bool(simulated)


def grid_of(document: dict[str, Any]) -> Grid:
    listed = document.get("settings")
    if not (isinstance(listed, list) and 0 < len(listed) <= MAX_SETTINGS):
        raise Damaged("settings")
    grid = Grid(_setting(document.get("default"), "default"), [_setting(one, "settings") for one in listed])
    check(grid.distances.min() > 1e-3, "settings")
    return grid


def _setting(knobs: Any, key: str) -> Setting:
    check(isinstance(knobs, dict), key)
    core, mem, limit = values = [knobs.get(field.name) for field in fields(Setting)]
    check(all(value is None or (type(value) in (int, float) and 1 <= value < 1e7) for value in values), key)
    return Setting(core and round(core), mem and round(mem), limit)


def whole(document: dict[str, Any], key: str, count: int | None, least: int, beyond: int) -> Indices:
    values = numbers(document, key, (count,))
    check(((least <= values) & (values < beyond) & (values % 1 == 0)).all(), key)
    return values.astype(np.intp)


def numbers(document: dict[str, Any], key: str, shape: tuple[int | None, ...], largest: float = LARGEST) -> Array:
    found: Any = document
    try:
        for part in key.split("."):
            found = found[part]
        values = np.array(found, dtype=float)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise Damaged(key) from error
    fits = values.ndim == len(shape) and all(want in (None, has) for want, has in zip(shape, values.shape, strict=True))
    check(fits and (np.abs(values) <= largest).all(), key)
    return values
