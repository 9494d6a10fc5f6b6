"""What a launcher's variables say of a wrapper, and launchers that start the work where it cannot be seen."""

import os
import shlex
import subprocess

import pytest

from tests.support.machine import JOB, WATTSMITH, eventually
from tests.support.wrappers import RUN
from wattsmith.job.launchers import starts_elsewhere
from wattsmith.job.ranks import beyond_reach

PTY = {"SLURM_PTY_PORT": "40000", "SLURM_PROCID": "0", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}
PTY |= {"SLURM_STEP_NUM_TASKS": "16", "SLURM_STEP_NUM_NODES": "1", "SLURM_STEP_NODELIST": "127.0.0.1"}
POD = {"WORLD_SIZE": "8", "RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "23456", "PET_NPROC_PER_NODE": "8"}


def steered_alone(machine):
    machine.until_steered()
    result = machine.finish()
    assert (result["scope"], result["partial"], result["nodes"], result["steered"]) == ("job", False, None, True)


def type_into_shell(machine, line):
    """As after `srun -n 16 --pty bash`."""
    with (machine.folder / "stderr").open("w") as said:
        options = {"stdin": subprocess.PIPE, "stdout": said, "stderr": said, "start_new_session": True}
        machine.process = subprocess.Popen(["bash", "--norc"], cwd=machine.folder, env=machine.env | PTY, **options)
    with machine.process.stdin as keyboard:
        keyboard.write(f"export SLURM_TASK_PID=$$\n{line}\nexit\n".encode())


def test_a_command_typed_into_sruns_shell_is_a_job_of_its_own(machine):
    type_into_shell(machine, shlex.join([*WATTSMITH, *RUN, "--", *JOB]))
    steered_alone(machine)


def test_a_step_that_is_started_from_that_shell_still_counts_its_tasks(machine):
    count = "import os; from wattsmith.nodes.rendezvous import find; print(find(['python'], os.environ).size)"
    task = ["sh", "-c", 'SLURM_TASK_PID=$$ SLURM_STEP_NUM_TASKS=2 "$@" > size; exit', "sh", JOB[0], "-c", count]
    type_into_shell(machine, shlex.join(task))
    assert (machine.process.wait(), (machine.folder / "size").read_text()) == (0, "2\n")


@pytest.mark.parametrize(
    ("environment", "options"),
    [(POD | {"PET_NNODES": "1"}, []), ({"SLURM_JOB_NUM_NODES": "2", "SLURM_NTASKS": "16"}, ["--nodes", "1"])],
    ids=["a PyTorchJob of one pod", "a batch script that stays on its node"],
)
def test_a_wrapper_that_has_no_others_is_steered(machine, environment, options):
    machine.env |= environment
    machine.start(*options)
    steered_alone(machine)


@pytest.mark.parametrize(
    ("command", "environment", "said"),
    [
        ("python t.py", {"SLURM_JOB_NUM_NODES": "1", "SLURM_NTASKS": "16"}, None),
        ("python t.py", {"SLURM_JOB_NUM_NODES": "2"}, "may use them all"),
        ("python t.py", {"SLURM_JOB_NUM_NODES": "2", "SLURM_PTY_PORT": "1"}, None),  # salloc's interactive step
        ("python t.py", PTY | {"SLURM_JOB_NUM_NODES": "2", "SLURM_STEP_NUM_NODES": "2"}, None),
        ("./solve.sh", PTY | {"SLURM_JOB_NUM_NODES": "2", "SLURM_STEP_NUM_NODES": "2"}, "may use them all"),
        ("python t.py", PTY | {"SLURM_PROCID": "3"}, "one rank of several"),
        ("torchrun t.py", POD, None),
    ],
)
def test_what_is_allocated_need_not_be_used(command, environment, said):
    reason = beyond_reach(command.split(), environment)
    assert said in reason if said else reason is None


@pytest.mark.parametrize(
    ("command", "launcher"),
    [
        ("/usr/bin/srun -n 2 python t.py", "srun"),
        ("env A=b timeout -s INT 2h srun python t.py", "srun"),
        ("bash -lc 'cd work && A=b srun python t.py | tee log'", "srun"),
        ("sbatch --wait job.sh", "sbatch"),
        ("mpirun -np 8 --mca btl tcp -H a:4,b:4 ./solver", "mpirun"),
        ("mpiexec --hostfile=hosts ./solver", "mpiexec"),
        ("ssh gpu1 python t.py", "ssh"),
        ("sudo docker run --gpus all image", "docker"),
        ("kubectl exec pod -- python t.py", "kubectl"),
        ("mpirun -np 8 -H localhost:8 ./solver -f input", None),
        ("mpirun -np 8 --oversubscribe python t.py --host db", None),
        ("python t.py --launcher srun", None),
        ("uv run train --launcher ssh", None),
        ("sh -c 'ssh store cat data > data; python t.py'", None),
        ("apptainer exec image python t.py", None),
        ("sh -c ''", None),
    ],
)
def test_a_launcher_is_told_from_a_program_that_does_its_own_work(command, launcher):
    said = starts_elsewhere(shlex.split(command), {})
    assert (said and said.split()[0]) == launcher


@pytest.mark.parametrize("command", ["srun", "./script"])
def test_work_that_srun_starts_is_no_strangers_and_its_energy_is_not_claimed(machine, command):
    # As under slurmstepd, the work has the caller's environment and does not descend from it.
    srun = f"(SLURM_STEP_ID=0 {shlex.join(JOB)} &); until test -e finished; do sleep 0.1; done"
    for name, text in (("srun", srun), ("script", "srun")):
        (machine.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (machine.folder / name).chmod(0o755)
    machine.env["PATH"] = f"{machine.folder}{os.pathsep}{machine.env['PATH']}"
    with (machine.folder / "stderr").open("w") as said:
        line = [*WATTSMITH, *RUN, "--", command]
        machine.process = subprocess.Popen(line, cwd=machine.folder, env=machine.env, stderr=said)
    remedy = "srun starts the work outside this wrapper. Put wattsmith inside it: `srun wattsmith run -- ...`."
    eventually(lambda: remedy in machine.said() and machine.gpu.work_s > 1.5)
    result = machine.finish()
    assert "someone else" not in machine.said() and machine.said().count(remedy) == 1
    assert [result[key] for key in ("energy_j", "mean_power_w", "total_kwh", "predicted_saved_pct")] == [None] * 4
    assert result["devices"][0]["energy_j"] > 0 and "The GPUs in sight used" in result["notes"][-1]
    assert (result["steered"], machine.gpu.writes) == (False, 0)


def test_a_local_container_keeps_the_energy_of_the_gpus_in_sight(machine):
    (docker := machine.folder / "docker").write_text("#!/bin/sh\nsleep 1\n")
    docker.chmod(0o755)
    result, said = machine.measure(str(docker), "run", "image")
    assert result["energy_j"] == result["devices"][0]["energy_j"] > 0 and "inside the container" in said
