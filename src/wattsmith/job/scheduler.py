"""What a batch scheduler calls the job."""

from collections.abc import Mapping, Sequence

from wattsmith.job.naming import job_name

_VARIABLES = (("SLURM_JOB_NAME", "SLURM_JOB_ID"), ("PBS_JOBNAME", "PBS_JOBID"), ("LSB_JOBNAME", "LSB_JOBID"))
_GRID_ENGINE = ("JOB_NAME", "JOB_ID")  # CI servers set these too


def job_names(environment: Mapping[str, str], command: Sequence[str] = ()) -> tuple[str | None, str | None]:
    """Its name and its id. Where the scheduler has no useful name for it, the name is taken from `command`."""
    for name, job_id in (*_VARIABLES, *([_GRID_ENGINE] if "SGE_ROOT" in environment else [])):
        if environment.get(name) or environment.get(job_id):
            return job_name(environment.get(name), command), environment.get(job_id) or None
    return None, None
