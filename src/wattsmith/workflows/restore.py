"""`restore`: put back what a killed run left changed."""

import os

from wattsmith.devices.discover import discover
from wattsmith.keeper import journal
from wattsmith.keeper.client import KeeperClient
from wattsmith.store.result import Result, new_result


def restore(sudo: bool) -> Result:
    """With no journal there is nothing to do, and no rights are needed."""
    changed = journal.journalled()
    if changed and os.environ.get("SLURM_SCRIPT_CONTEXT") == "epilog_slurmd":
        changed = sorted(_ended_jobs_gpus().intersection(changed))
    # Whoever can do without the service does, since this must work when the service does not.
    alone = sudo or (os.geteuid() == 0 and journal.writable())
    gpus = KeeperClient(alone).recover(changed) if changed else []
    return new_result("restore", gpus=[{"id": gpu.gpu, "state": gpu.state, "note": gpu.detail or None} for gpu in gpus])


def _ended_jobs_gpus() -> set[str]:
    """Another job's GPU may since have been locked by Slurm, and a reset would erase that."""
    numbers = os.environ.get("SLURM_JOB_GPUS", "")
    os.environ.update(
        CUDA_DEVICE_ORDER="PCI_BUS_ID",
        CUDA_VISIBLE_DEVICES=numbers,
        ROCR_VISIBLE_DEVICES=numbers,
        HIP_VISIBLE_DEVICES=",".join(map(str, range(numbers.count(",") + 1))),  # all that ROCR's list leaves
    )
    return {gpu.identity.id for gpu in discover().gpus}
