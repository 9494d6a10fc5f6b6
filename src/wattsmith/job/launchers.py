"""Recognise a command that has a daemon or another machine start its work, where a wrapper cannot see it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from wattsmith.job import proc
from wattsmith.job.ranks import several_allocated
from wattsmith.job.user import SHELLS

_STEPS = ("srun", "jsrun", "aprun", "blaunch", "ibrun")
_QUEUES = ("sbatch", "qsub", "bsub")
_MPI = ("mpirun", "mpiexec", "mpiexec.hydra", "mpirun.openmpi", "mpiexec.mpich", "orterun", "prterun")
_REMOTE_SHELLS = ("ssh", "pdsh", "clush")
_CONTAINERS = ("docker", "docker-compose", "podman", "nerdctl", "kubectl")
_PREFIXES = ("env", "exec", "time", "timeout", "nice", "nohup", "stdbuf", "sudo", "salloc", "uv", "conda", "pixi")
_HOST_OPTION = re.compile(r"--?(H|hosts?|hostfile|machinefile|f)")


def starts_elsewhere(command: Sequence[str], environment: Mapping[str, str]) -> str | None:
    """The cause and the remedy, if this is such a command."""
    for name, *arguments in _programs(command):
        if name in _STEPS:
            remedy = f"Put wattsmith inside it: `{name} wattsmith run -- ...`"
        elif name in _MPI and (several_allocated(environment) or _names_other_hosts(arguments)):
            remedy = f"Put wattsmith inside it: `{name} ... wattsmith run --meet HOST -- ...`"
        elif name in _REMOTE_SHELLS:
            remedy = f"Put wattsmith inside it: `{name} ... wattsmith run -- ...`"
        elif name in _QUEUES:
            remedy = "Put `wattsmith run -- ...` in the job's script"
        elif name in _CONTAINERS and {"run", "exec", "start", "up"} & set(arguments):
            remedy = "Put `wattsmith run -- ...` inside the container, or give its process to `wattsmith run --pid`"
        else:
            continue
        return f"{name} starts the work outside this wrapper. {remedy}."
    return None


def starts_local_container(command: Sequence[str]) -> bool:
    """Its work is on this machine's GPUs, so their energy is the job's though its processes are not ours."""
    return any(name in _CONTAINERS and name != "kubectl" for name, *_ in _programs(command))


def started_by_srun(pid: int, steps_folder: Path) -> str | None:
    """As `starts_elsewhere`, for a process from an srun in the job's script. Its environment names our folder."""
    theirs = proc.environment(pid) or {}
    is_another_step = theirs.get("SLURM_STEP_ID") not in (None, os.environ.get("SLURM_STEP_ID"))
    if is_another_step and any(steps_folder.name in value for value in theirs.values()):
        return starts_elsewhere(["srun"], {})
    return None


def _programs(command: Sequence[str]) -> Iterator[list[str]]:
    """Each word that may be the program that is run, without its folder, and the words after it."""
    names = [os.path.basename(word) for word in command]
    for at, name in enumerate(names):
        yield [name, *command[at + 1 :]]
        if name in SHELLS and len(command) > at + 2 and re.fullmatch(r"-[a-z]*c", command[at + 1]):
            # The work is taken to be the script's last command, less what its output is piped into.
            last = re.split(r"&&|[;\n]", command[at + 2].strip("; \n"))[-1].partition("|")[0]
            yield from _programs([word for word in last.split() if not re.match(r"\w+=", word)])
        # The word after a prefix, its options and their values is the program. A program's own arguments are not.
        is_option = command[at].startswith("-") or (at > 0 and command[at - 1].startswith("-"))
        is_value = re.fullmatch(r"\w+=.*|[0-9.]+[smhd]?|run", command[at])
        if name.startswith("python") or not (name in _PREFIXES or is_option or is_value):
            return


def _names_other_hosts(arguments: Sequence[str]) -> bool:
    """Among mpirun's own options, which end at the first word that is neither an option nor the value of one."""
    here = {"localhost", "127.0.0.1", os.uname().nodename}
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("-") else [word])]
    values_left = 0
    for at, word in enumerate(words[:-1]):
        if _HOST_OPTION.fullmatch(word) and {host.partition(":")[0] for host in words[at + 1].split(",")} - here:
            return True
        if word.startswith("-"):
            values_left = 2 if re.fullmatch(r"--?(\w*mca|g?env)", word) else 1
        elif values_left and not os.path.basename(word).startswith("python"):
            values_left -= 1
        else:
            break
    return False
