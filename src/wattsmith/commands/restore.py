"""`restore`: put back what a killed run left changed."""

import os
from pathlib import Path

from wattsmith.core.errors import Busy, WattsmithError
from wattsmith.devices.access import access
from wattsmith.job import gres
from wattsmith.keeper import journal
from wattsmith.keeper.client import connect_keeper
from wattsmith.results.base import header
from wattsmith.results.machine import RestoredGpu, RestoreResult
from wattsmith.store.result import masked


def restore(sudo: bool) -> RestoreResult:
    """With no journal there is nothing to do, and no rights are needed."""
    changed = journal.journalled()
    if changed and os.environ.get("SLURM_SCRIPT_CONTEXT") == "epilog_slurmd":
        changed = _ended_jobs_gpus(changed)
    # Bypass the service where we have the rights, since this must work when the service is down.
    alone = sudo or (os.geteuid() == 0 and journal.writable())
    gpus = connect_keeper(alone).recover(changed) if changed else []
    records = [RestoredGpu(id=gpu.gpu, state=gpu.state, note=gpu.detail or None) for gpu in gpus]
    return masked(RestoreResult(**header("restore"), gpus=records))


def _ended_jobs_gpus(gpu_ids: list[str]) -> list[str]:
    """Another job's GPU may since have been locked by Slurm, and a reset would erase that."""
    ended = os.environ.get("SLURM_JOB_GPUS", "").split(",")
    numbers = gres.gpu_numbers(os.environ)
    return [gpu_id for gpu_id in gpu_ids if _may_restore(gpu_id, numbers, ended)]


def _may_restore(gpu_id: str, numbers: dict[Path, int], ended: list[str]) -> bool:
    try:
        gpu = access(gpu_id)
        if own := [numbers[file] for file in map(Path.resolve, gpu.files) if file in numbers]:
            return any(str(number) in ended for number in own)
        # Slurm does not say whose it is, but none of the ended job's processes is left.
        processes = gpu.processes()
        return processes is None or not processes.computing
    except Busy:  # split among several jobs
        return False
    except WattsmithError:  # the keeper will meet the same fault, and report it
        return True
