"""Write to AMD GPUs. Every write passes through `_store`, which only the keeper reaches."""

import errno
import os
from pathlib import Path

from wattsmith.core.errors import Denied, DeviceLost, Unsupported, WattsmithError
from wattsmith.core.guard import require_writable
from wattsmith.core.setting import SupportedSettings
from wattsmith.devices.amd_card import CAP, CLOCK_TABLE, LEVEL, find_card
from wattsmith.devices.base import AUTOMATIC, MANUAL, Control, Knobs, Value

_NO_RIGHTS = (
    "the driver refused to change settings. That needs root (--sudo), and in a container a writable /sys, "
    "which Docker's AppArmor profile denies (--security-opt apparmor=unconfined)."
)
_NOT_HERE = (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS)
_LEVELS = {"auto": AUTOMATIC, "manual": MANUAL}
_ANOTHER_LEVEL = (3,)


class AmdKnobs(Knobs):
    def __init__(self, gpu_id: str) -> None:
        self._card = find_card(gpu_id)

    def supported(self) -> SupportedSettings:
        return self._card.supported()

    def read(self, control: Control) -> Value | None:
        card = self._card
        card.first.require_present()
        card.first.wake()
        if control is Control.POWER_LIMIT and (watts := card.cap_w()):
            return (round(watts * 1000),)
        if control is Control.CORE_CEILING and (mhz := card.ceiling_mhz()):
            return (mhz,)
        if control is Control.PERFORMANCE_LEVEL and (level := card.level()):
            return _LEVELS.get(level, _ANOTHER_LEVEL)
        return None

    def write(self, control: Control, value: Value | None) -> None:
        require_writable()
        die = self._card.first
        match control, value:
            case Control.POWER_LIMIT, (milliwatts,) if milliwatts >= 1000:  # 0 W would mean the default
                _store(die.hwmon / CAP, str(milliwatts * 1000), control)
            case Control.PERFORMANCE_LEVEL, _ if value in (AUTOMATIC, MANUAL):
                _store(die.folder / LEVEL, "auto" if value == AUTOMATIC else "manual", control)
            case Control.CORE_CEILING, (mhz,):
                self._set_ceiling(mhz)
            case _:
                raise Unsupported(f"{value} is no value for the {control.replace('_', ' ')} of an AMD GPU")

    def _set_ceiling(self, mhz: int) -> None:
        """Never by the table's reset, which would erase somebody's voltages and memory clock too."""
        table, before_mhz = self._card.first.folder / CLOCK_TABLE, self._card.ceiling_mhz()
        _store(table, f"s 1 {mhz}", Control.CORE_CEILING)
        try:
            _store(table, "c", Control.CORE_CEILING)
        except (Denied, Unsupported) as refusal:
            # These two errors mean that nothing changed. If the edit cannot be undone, another keeps it journalled.
            try:
                _store(table, f"s 1 {before_mhz}", Control.CORE_CEILING)
            except WattsmithError:
                raise WattsmithError(str(refusal)) from refusal
            raise


def _store(path: Path, line: str, control: Control) -> None:
    """One write is one command. No file is made, and none is reached through a link in its place."""
    require_writable()
    try:
        file = os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW)
        try:
            os.write(file, f"{line}\n".encode())
        finally:
            os.close(file)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EROFS):  # not EPERM, which is a GPU in the midst of a reset
            raise Denied(_NO_RIGHTS) from error
        if error.errno in (errno.ENOENT, errno.ENODEV):
            raise DeviceLost(f"it no longer answers ({error.strerror})") from error
        kind = Unsupported if error.errno in _NOT_HERE else WattsmithError
        raise kind(f"the driver would not set the {control.replace('_', ' ')} ({error.strerror})") from error
