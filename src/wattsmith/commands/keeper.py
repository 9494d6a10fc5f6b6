"""`keeper`: serve this machine's users until stopped."""

from pathlib import Path

from wattsmith.core.errors import Denied
from wattsmith.core.guard import require_writable
from wattsmith.keeper.bounds import Bounds
from wattsmith.keeper.client import has_rights
from wattsmith.keeper.journal import require_lasting
from wattsmith.keeper.remote import default_path
from wattsmith.keeper.service import Service
from wattsmith.results.base import header
from wattsmith.results.machine import KeeperResult
from wattsmith.store.result import masked


def serve(path: Path | None, gid: int | None, bounds: Bounds) -> KeeperResult:
    require_writable()
    if not has_rights():
        raise Denied("the service changes GPU settings, which needs root. Start it as root.")
    require_lasting()
    path = path or default_path()
    restored = Service(bounds).run(path, gid)
    result = KeeperResult(
        **header("keeper"),
        socket=str(path),
        knobs=list(bounds.knobs),
        min_core_mhz=bounds.min_core_mhz,
        min_mem_mhz=bounds.min_mem_mhz,
        min_power_limit_w=bounds.min_power_limit_w,
        restored=restored,
    )
    return masked(result)
