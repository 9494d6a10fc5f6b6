"""A job's name, from its scheduler or its command. Arguments may hold secrets, so they are never part of it."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

_LAUNCHER = re.compile(
    r"(python|pypy)[\d.]*|(ba|z|da)?sh|env|time|timeout|nice|nohup|stdbuf|numactl|taskset|wattsmith"
    r"|uvx?|poetry|pixi|conda|(micro)?mamba|apptainer|singularity"
    r"|torchrun|accelerate|deepspeed|srun|mpirun|mpiexec|julia|Rscript"
)
_SCRIPT = re.compile(r"[^\s=:-][^=:]{0,500}\.(py|sh|jl|R)")
_MODULE = re.compile(r"[A-Za-z_][\w.]{0,100}")
_LAUNCHING_MODULES = ("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch", "wattsmith")
_SBATCH_WRAP = "wrap"  # what Slurm calls every job of `sbatch --wrap`
_VARIABLES = (("SLURM_JOB_NAME", "SLURM_JOB_ID"), ("PBS_JOBNAME", "PBS_JOBID"), ("LSB_JOBNAME", "LSB_JOBID"))
_GRID_ENGINE = ("JOB_NAME", "JOB_ID")  # CI servers set these too


def command_name(command: Sequence[str]) -> str | None:
    """`python -u runs/train.py --token T` is `train.py`."""
    # A process that has set its own title shows all its arguments as one.
    first = command[0].split() if command else []
    program = os.path.basename(first[0]).partition("=")[0] if first else None
    if not (program and _LAUNCHER.fullmatch(program)):
        return program or None
    in_python = program.startswith("py")
    for before, word in pairwise(command):
        if word == "-c" and (in_python or os.path.basename(before).endswith("sh")):
            break
        if before == "-m" and in_python and _MODULE.fullmatch(word):
            if word not in _LAUNCHING_MODULES:
                return word
        elif _SCRIPT.fullmatch(word):
            return os.path.basename(word)
        in_python |= os.path.basename(word).startswith(("python", "torchrun"))
    return program


def job_name(scheduled_as: str | None, command: Sequence[str]) -> str | None:
    """Where it was given no name, `srun` calls a job after its first word: ours, or that of whatever starts us."""
    if not scheduled_as or scheduled_as == _SBATCH_WRAP or _LAUNCHER.fullmatch(os.path.basename(scheduled_as)):
        return command_name(command)
    return scheduled_as


def job_names(environment: Mapping[str, str], command: Sequence[str] = ()) -> tuple[str | None, str | None]:
    """Its name and its id. Where the scheduler has no useful name for it, the name is taken from `command`."""
    for name, job_id in (*_VARIABLES, *([_GRID_ENGINE] if "SGE_ROOT" in environment else [])):
        if environment.get(name) or environment.get(job_id):
            return job_name(environment.get(name), command), environment.get(job_id) or None
    return None, None
