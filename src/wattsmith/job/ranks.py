"""Recognise a job that reaches beyond this command.

Its ranks wait for each other, so a governor that sees only some of them would never see the job at full speed, and
could not keep the budget.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from wattsmith.job.hook.sitecustomize import spans_machines

MANY_MACHINES = "the job spans several machines."
REMEDY = "To steer it, give each node a wattsmith of its own: under srun, around torchrun, or with --meet."
NO_TORCH = (
    "the nodes of a job agree through PyTorch, which is not in Wattsmith's environment. "
    "Install it there; its CPU build will do."
)
_NODE_OPTIONS = ("--nnodes", "--num_machines", "--num_nodes", "--num-nodes")
_WORLD_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def beyond_reach(command: Sequence[str], environment: Mapping[str, str]) -> str | None:
    words = [part for word in command for part in word.split("=", 1)]
    counts = [value for option, value in pairwise(words) if option in _NODE_OPTIONS]
    counts.append(environment.get("PET_NNODES", "1"))
    if "SLURM_STEP_NUM_NODES" not in environment:  # a batch script, whose steps may go to any of its nodes
        counts.append(environment.get("SLURM_JOB_NUM_NODES", environment.get("SLURM_NNODES", "1")))
    if spans_machines(environment) or any(_above_one(count) for count in counts):
        return MANY_MACHINES
    if any(_above_one(environment.get(name, "1")) for name in _WORLD_SIZES):
        return "this is one rank of several. Wrap the launcher instead: wattsmith run -- torchrun ..."
    return None


def _above_one(count: str) -> bool:
    most = count.rpartition(":")[2].strip()  # torchrun takes MIN:MAX
    return most.isdecimal() and most.lstrip("0") not in ("", "1")
