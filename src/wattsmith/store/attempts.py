"""A job that Slurm requeues runs again under the same id and paths. Its earlier results are kept beside the last."""

import os
import re
from collections.abc import Iterator
from itertools import count, takewhile
from pathlib import Path

from wattsmith.store.outputs import labelled, read_object


def is_requeued() -> bool:
    return os.environ.get("SLURM_RESTART_COUNT", "0") not in ("", "0")


def move_aside(file: Path, job_id: str) -> None:
    """If the file holds a result of this job."""
    if read_object(file).get("job_id") == job_id:
        file.rename(next(name for name in _names(file, job_id) if not os.path.lexists(name)))


def earlier_attempts(file: Path, job_id: str) -> list[Path]:
    return list(takewhile(os.path.isfile, _names(file, job_id)))


def _names(file: Path, job_id: str) -> Iterator[Path]:
    job = re.sub(r"\W", "_", job_id[:24], flags=re.ASCII)
    return (labelled(file, f"job{job}-attempt{number}") for number in count(1))
