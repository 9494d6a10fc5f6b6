"""What a scheduler calls a job, and which GPUs Slurm's epilog takes to be the job's. test_slurm.py has a real Slurm."""

import os
import re

import pytest

from tests.keeper.test_keeper import write_journal
from tests.standin.amdgpu import gpu_id
from tests.standin.gpus import uuid
from tests.support import served
from tests.support.machine import ROOT
from tests.support.served import GPU, WATTSMITH
from wattsmith.job.naming import job_names

installed, node = served.installed, served.node
EPILOG = ROOT / "deploy/slurm-epilog.sh"


@pytest.mark.parametrize(
    "given", ["wattsmith", "/opt/x/bin/wattsmith", "python3.11", "uv", "apptainer", "bash", "wrap"]
)
def test_a_job_that_slurm_named_after_a_launcher_takes_its_scripts_name(given):
    environment = {"SLURM_JOB_NAME": given, "SLURM_JOB_ID": "7"}
    assert job_names(environment, ["python", "runs/train.py"]) == ("train.py", "7")


@pytest.mark.parametrize("given", ["bert", "python-tests", "wattsmith-demo", "submit.sh"])
def test_any_other_name_is_kept(given):
    assert job_names({"SLURM_JOB_NAME": given}, ["python", "train.py"]) == (given, None)


def epilog(node, numbers, slurmd):
    """As Slurm runs it, with no PATH. `slurmd` is a line of shell. Returns what it logged."""
    folder = node.folder / "bin"
    folder.mkdir(exist_ok=True)
    tools = {"wattsmith": f'exec {" ".join(WATTSMITH)} "$@"', "logger": 'echo "$@"', "slurmd": slurmd}
    scripts = {name: f"#!/bin/sh\n{line}\n" for name, line in tools.items()}
    scripts["epilog"] = EPILOG.read_text().replace("/opt/wattsmith/bin", str(folder))
    for name, text in scripts.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    node.env.pop("PATH", None)
    node.env |= {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "node1"}
    node.env |= dict.fromkeys(("SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"), numbers)
    done = node.run(folder / "epilog")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def listing(*files):
    """A slurmd that lists them as it does with AutoDetect."""
    lines = (f"slurmd: Gres Name=gpu Type=a100 Count=1 Index=0 ID=7696487 File={file} Cores=0-1" for file in files)
    return "; ".join(f"echo {line} >&2" for line in lines)


def lock_both(node):
    for index, gpu in enumerate(node.gpus):
        gpu.lock_max = 900
        write_journal(node, {"core_lock": {"found": None, "written": [[900]]}}, gpu=index)


def test_the_epilog_restores_only_the_ended_jobs_gpus_and_never_fails(node):
    slurmd = listing(*node.files)
    assert os.access(EPILOG, os.X_OK)
    assert epilog(node, "0,1", slurmd) == ""
    lock_both(node)
    assert epilog(node, "", slurmd) == ""
    assert f"job 7: {uuid(1)}: restored" in epilog(node, "1", slurmd)
    assert [gpu.lock_max for gpu in node.gpus] == [900, 0]
    node.gpu.reset_fails = 1
    assert re.search("daemon.err.*NOT restored", epilog(node, "0", slurmd))


def test_without_slurmds_answer_the_epilog_spares_gpus_that_are_in_use(node):
    lock_both(node)
    node.gpus[0].other_pid = node.idler(served.BOB)
    epilog(node, "0", "exit 1")
    assert [gpu.lock_max for gpu in node.gpus] == [900, 0]


def test_the_epilog_finds_amd_cards_by_their_render_nodes(node):
    node.fit_amd({"cap_w": 200}, {"cap_w": 200})
    for index in range(2):
        path = write_journal(node, {"power_limit": {"found": [300000], "written": [[200000]]}})
        path.rename(str(path).replace(GPU, gpu_id(index)))
    (link := node.folder / "by-path").symlink_to(node.folder / "dev/dri/renderD129")
    epilog(node, "0", listing(link, node.folder / "dev/dri/renderD128"))
    assert [die.cap_w for die in node.gpus] == [200, 300]
