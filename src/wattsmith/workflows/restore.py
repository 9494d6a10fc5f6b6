"""`restore`: put back what a killed run left changed."""

from wattsmith.keeper import journal
from wattsmith.keeper.client import KeeperClient
from wattsmith.store.result import Result, new_result


def restore(sudo: bool) -> Result:
    """With no journal there is nothing to do, and no rights are needed."""
    changed = journal.journalled()
    gpus = KeeperClient(sudo).recover(changed) if changed else []
    return new_result("restore", gpus=[{"id": gpu.gpu, "state": gpu.state, "note": gpu.detail or None} for gpu in gpus])
