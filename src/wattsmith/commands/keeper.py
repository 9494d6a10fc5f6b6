"""`keeper`: serve this machine's users until stopped."""

from dataclasses import asdict
from pathlib import Path

from wattsmith.core.errors import Denied
from wattsmith.core.guard import require_writable
from wattsmith.keeper.bounds import Bounds
from wattsmith.keeper.client import has_rights
from wattsmith.keeper.journal import require_lasting
from wattsmith.keeper.remote import default_path
from wattsmith.keeper.service import Service
from wattsmith.store.result import Result, new_result


def serve(path: Path | None, gid: int | None, bounds: Bounds) -> Result:
    require_writable()
    if not has_rights():
        raise Denied("the service changes GPU settings, which needs root. Start it as root.")
    require_lasting()
    path = path or default_path()
    restored = Service(bounds).run(path, gid)
    return new_result("keeper", socket=str(path), **asdict(bounds), restored=restored)
