"""What every result has. A key's `Annotated` text is its entry on the reference page."""

from typing import Annotated, TypedDict

from wattsmith.core.setting import Setting
from wattsmith.core.version import VERSION

FORMAT = 1

Interval = tuple[float, float]
Notes = Annotated[list[str], "Every warning that was printed."]


class Result(TypedDict):
    """Every result begins with these keys."""

    format: Annotated[int, "1. It rises only if a key changes its meaning."]
    kind: Annotated[str, "What wrote it, and so which other keys it has."]
    wattsmith: Annotated[str | None, "The version that wrote it."]


class SettingRecord(TypedDict):
    """Ceilings on a GPU. Null means as found."""

    core_mhz: Annotated[int | None, "The core clock."]
    mem_mhz: Annotated[int | None, "The memory clock."]
    power_limit_w: Annotated[float | None, "The power limit."]


def header(kind: str) -> Result:
    return Result(format=FORMAT, kind=kind, wattsmith=VERSION)


def setting_record(setting: Setting) -> SettingRecord:
    return SettingRecord(core_mhz=setting.core_mhz, mem_mhz=setting.mem_mhz, power_limit_w=setting.power_limit_w)
