"""Fit a setting that a user has typed to what GPUs offer."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from wattsmith.core.errors import BadInput, DeviceLost
from wattsmith.core.setting import Knob, Setting, SupportedSettings
from wattsmith.devices.base import Gpu


def turned(setting: Setting) -> frozenset[Knob]:
    values = {Knob.CORE: setting.core_mhz, Knob.MEMORY: setting.mem_mhz, Knob.POWER: setting.power_limit_w}
    return frozenset(knob for knob, value in values.items() if value)


def fit(asked: Setting, supported: SupportedSettings, note: Callable[[str], None]) -> Setting:
    """Each clock goes to the nearest that is supported. A knob that is not on offer is left as found."""
    core_mhz = _nearest(Knob.CORE, asked.core_mhz, supported.core_mhz, note)
    mem_mhz = _nearest(Knob.MEMORY, asked.mem_mhz, supported.mem_mhz, note)
    if not (asked.power_limit_w and supported.power_limit_w):
        return Setting(core_mhz, mem_mhz)
    found_w, lowest_w = supported.power_limit_w
    if not lowest_w <= asked.power_limit_w <= found_w:
        raise BadInput(
            f"a power limit of {asked.power_limit_w:g} W is out of range. "
            f"Give --setting one from {lowest_w:g} W to the {found_w:g} W that is in force."
        )
    return Setting(core_mhz, mem_mhz, asked.power_limit_w if asked.power_limit_w < found_w else None)


def _nearest(knob: Knob, mhz: int | None, offered: Sequence[int], note: Callable[[str], None]) -> int | None:
    if not (mhz and offered):
        return None
    if not offered[-1] <= mhz <= offered[0]:
        raise BadInput(
            f"a {knob} clock of {mhz} MHz is out of range. Give --setting one from {offered[-1]} to {offered[0]} MHz."
        )
    nearest = min(offered, key=lambda other: abs(other - mhz))
    if nearest != mhz:
        note(f"{mhz} MHz is not a supported {knob} clock, so the nearest is used: {nearest} MHz.")
    return nearest


def check_range(asked: Setting, gpus: Sequence[Gpu]) -> None:
    """Before the job starts. Which GPU it will use is not known yet, so one that can take the setting is enough."""
    refusals = []
    for gpu in gpus:
        with suppress(DeviceLost):
            try:
                fit(asked, gpu.supported(), lambda _: None)
                return
            except BadInput as error:
                refusals.append(error)
    if refusals:
        raise refusals[0]
