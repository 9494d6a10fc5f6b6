"""What a batch scheduler calls the job."""

from collections.abc import Mapping

_VARIABLES = (
    ("SLURM_JOB_NAME", "SLURM_JOB_ID"),
    ("PBS_JOBNAME", "PBS_JOBID"),
    ("LSB_JOBNAME", "LSB_JOBID"),
)
_GRID_ENGINE = ("JOB_NAME", "JOB_ID")  # CI servers set these too


def job_names(environment: Mapping[str, str]) -> tuple[str | None, str | None]:
    """Its name and its id."""
    for name, job_id in (*_VARIABLES, *([_GRID_ENGINE] if "SGE_ROOT" in environment else [])):
        if environment.get(name) or environment.get(job_id):
            return environment.get(name) or None, environment.get(job_id) or None
    return None, None
