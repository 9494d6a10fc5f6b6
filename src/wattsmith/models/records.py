"""What both kinds of stored model share. Types bound every number, and sizes are checked as arrays are made."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from wattsmith.core.arrays import Array
from wattsmith.core.setting import Setting
from wattsmith.models.curves.examples import MAX_SETTINGS
from wattsmith.models.curves.grid import CurveGrid
from wattsmith.models.curves.inputs import MAX_VALUE


def within(limit: float) -> Meta:
    return Meta(ge=-limit, le=limit)


Number = Annotated[float, within(MAX_VALUE)]
KnobValue = Annotated[float, Meta(ge=1, lt=1e7)]
Stretch = list[list[Annotated[float, Meta(gt=0, le=100)]]]


class StoredSetting(Struct):
    core_mhz: KnobValue | None = None
    mem_mhz: KnobValue | None = None
    power_limit_w: KnobValue | None = None

    def setting(self) -> Setting:
        core, mem = (round(mhz) if mhz else None for mhz in (self.core_mhz, self.mem_mhz))
        return Setting(core, mem, self.power_limit_w)


class StoredModel(Struct, kw_only=True):
    gpu: str | None = None
    simulated: bool
    errors_pct: tuple[Number, Number, Number, Number]
    default: StoredSetting
    settings: Annotated[list[StoredSetting], Meta(min_length=1, max_length=MAX_SETTINGS)]

    def grid(self) -> CurveGrid:
        grid = CurveGrid(self.default.setting(), [stored.setting() for stored in self.settings])
        check(grid.distances.min() > 1e-3, "settings")
        return grid


class Inconsistent(Exception):
    """A part of a model does not fit the others. The message is its key."""


def check(sound: object, key: str) -> None:
    if not sound:
        raise Inconsistent(key)


def array(values: Sequence[Any], key: str, *shape: int) -> Array:
    check(len(values) == shape[0] and (len(shape) == 1 or all(len(row) == shape[1] for row in values)), key)
    return np.array(values, float).reshape(shape)


def grid_fields(grid: CurveGrid) -> dict[str, Any]:
    return {"default": asdict(grid.default), "settings": [asdict(setting) for setting in grid.settings]}
