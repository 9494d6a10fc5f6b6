"""Several wrappers of one job, as real processes that meet on loopback."""

import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from tests.standin.gpus import uuid
from tests.support.machine import JOB, WATTSMITH, eventually
from tests.support.wrappers import RUN, Wrapper, end, free_port, listeners, parts, rank, ranks, steered_as_one
from wattsmith.nodes.channel import ProcessChannel
from wattsmith.nodes.rendezvous import Rendezvous, find

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")


@needs_torch
def test_two_torchrun_agents_share_one_policy_and_give_one_result(machine):
    machine.fit(2)
    place = ["--nnodes=2", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    commands = [
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *place,
            f"--node-rank={at}",
            JOB[1],
            "--gloo",
            f"--gpus={bit}",
        ]
        for at, bit in enumerate((1, 2))
    ]
    agents = [
        Wrapper(machine, f"agent{at}", [*RUN, *more], command, CUDA_VISIBLE_DEVICES=str(at), GLOO_SOCKET_IFNAME="lo")
        for at, (command, more) in enumerate(zip(commands, ([], ["--max-slowdown", "15"]), strict=True))
    ]
    steered_as_one(machine)
    port = find(commands[0], {}).port
    assert listeners(port) == [f"0100007F:{port:04X}"]
    eventually(lambda: machine.gpus[1].writes > 2)
    result = end(machine, agents)

    assert (result["scope"], result["partial"], result["nodes_expected"], parts(machine)) == ("job", False, 2, [])
    assert [node["gpus"] for node in result["nodes"]] == [[uuid(0)], [uuid(1)]]
    assert [(gpu["id"], gpu["steered"]) for gpu in result["devices"]] == [(uuid(0), True), (uuid(1), True)]
    assert result["energy_j"] == pytest.approx(sum(gpu["energy_j"] for gpu in result["devices"]))
    assert (result["signal"], result["steps"]) == ("step", int((machine.folder / "finished").read_text()))
    assert (result["steered"], result["restored"], result["max_slowdown_pct"]) == (True, True, 15)
    assert result["saved_interval_pct"][0] < result["saved_pct"] < result["saved_interval_pct"][1]
    assert max(point["power_w"] or 0 for point in result["timeline"]) > 300  # more than one card can draw
    assert "the smallest holds: 15%" in agents[0].said and "nodes     all 2" in agents[0].said
    assert "The job's result is on" in agents[1].said and "saved" not in agents[1].said
    assert len(list(machine.folder.glob("state-home/wattsmith/jobs/*"))) == 1
    assert machine.wattsmith("report", "result.json", "-o", "page.html").returncode == 0
    assert "2 GPUs together" in (machine.folder / "page.html").read_text()


def test_ranks_that_see_the_same_gpus_are_no_strangers_and_count_each_once(machine):
    machine.fit(2)
    world = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    first = Wrapper(machine, "rank0", RUN, [*JOB, "--gpus", "1"], RANK="0", **world)
    eventually(lambda: machine.gpus[0].pid)  # the second finds the first's rank at work
    second = Wrapper(machine, "rank1", RUN, [*JOB, "--gpus", "2"], RANK="1", **world)
    steered_as_one(machine)
    result = end(machine, [first, second])
    assert [(gpu["id"], gpu["steered"], gpu["shared"]) for gpu in result["devices"]] == [
        (uuid(0), True, False),
        (uuid(1), True, False),
    ]
    assert result["energy_j"] == pytest.approx(sum(gpu["energy_j"] for gpu in result["devices"]))
    assert result["energy_j"] < sum(gpu.energy_j for gpu in machine.gpus)
    assert "only measured" not in first.said + second.said


def test_when_the_leader_dies_the_follower_restores_its_gpu_and_the_job_goes_on(machine):
    machine.fit(2)
    leader, follower = ranks(machine)
    steered_as_one(machine)
    leader.process.kill()
    eventually(lambda: machine.as_found and "Steering has stopped" in follower.said)
    worked = [gpu.work_s for gpu in machine.gpus]
    eventually(lambda: all(gpu.work_s > before + 0.5 for gpu, before in zip(machine.gpus, worked, strict=True)))
    result = end(machine, [follower])
    assert (result["scope"], result["partial"], result["saved_pct"], result["restored"]) == ("node", True, None, True)
    assert [gpu["id"] for gpu in result["devices"]] == [uuid(1)]


def test_a_follower_that_stalls_and_then_dies_leaves_a_result_that_says_so(machine):
    machine.fit(2)
    leader, follower = ranks(machine)
    steered_as_one(machine)
    follower.process.send_signal(signal.SIGSTOP)
    eventually(lambda: "does not answer" in leader.said)
    assert machine.gpus[0].settings() == machine.found[0]
    follower.process.kill()
    result = end(machine, [leader])
    assert (result["scope"], result["partial"], result["restored"]) == ("job", True, None)
    assert [result[key] for key in ("energy_j", "total_kwh", "saved_pct")] == [None] * 3
    assert [node["duration_s"] is None for node in result["nodes"]] == [False, True]
    assert result["devices"][0]["energy_j"] > 0 and "Only 1 of 2 nodes" in leader.said


def task(number, step="0"):
    names = ("STEP_NUM_TASKS", "STEP_NUM_NODES", "STEP_NODELIST", "JOB_ID", "STEP_ID", "NODEID", "LOCALID")
    values = ("2", "2", "127.0.0.[1-2]", str(os.getpid()), step, str(number), "0")
    return {f"SLURM_{name}": value for name, value in zip(names, values, strict=True)}


def test_measure_under_srun_gathers_a_short_job_and_shuts_another_job_out(machine):
    machine.fit(3)

    def start(name, number, gpu, step, *job):
        arguments = ["measure", "--json", f"{name}.json", "--meet", f"127.0.0.1:{port}"]
        return Wrapper(machine, name, arguments, job, CUDA_VISIBLE_DEVICES=gpu, **task(number, step))

    port = free_port()
    leader = start("result", 0, "0", "0", *JOB)
    eventually(lambda: listeners(port))
    other = start("other", 1, "2", "1", "sh", "-c", "until grep -q another other.log; do sleep 0.2; done")
    other.finish()
    short = start("short", 1, "1", "0", "sleep", "0.3")
    short.finish()
    result = end(machine, [leader])
    assert "If it is another job's" in other.said
    assert [gpu["id"] for gpu in result["devices"]] == [uuid(0), uuid(1)]
    assert json.loads((machine.folder / "short.json").read_text())["merged_on"] == result["host"]
    assert result["notes"] == []
    assert (result["kind"], machine.gpus[0].attempts) == ("measure", 0)
    assert uuid(2) not in json.dumps(result)


def test_under_srun_on_one_node_ranks_are_steered_without_pytorch_and_meet_on_loopback(machine):
    machine.fit(2)
    (site := machine.folder / "site").mkdir()
    (site / "torch.py").write_text("open('imported', 'w'); raise ImportError")
    machine.env["PYTHONPATH"] = str(site)
    one_node = {"SLURM_STEP_NUM_NODES": "1", "SLURM_NODEID": "0", "SLURM_STEP_NODELIST": socket.gethostname()}
    tasks = [task(at) | one_node | {"SLURM_LOCALID": str(at)} for at in range(2)]
    wrappers = [rank(machine, at, **tasks[at]) for at in range(2)]
    steered_as_one(machine)
    port = find(JOB, tasks[0]).port
    assert listeners(port) == [f"0100007F:{port:04X}"]
    result = end(machine, wrappers)
    assert (result["scope"], result["partial"], result["steered"], result["restored"]) == ("job", False, True, True)
    assert not (machine.folder / "imported").exists()


@needs_torch
def test_torchrun_may_start_a_wrapper_for_each_rank(machine):
    machine.fit(2)
    place = ["--nproc-per-node=2", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    job = ["sh", "-c", 'exec "$@" --gpus $((1 << RANK))', "sh", *JOB]
    command = [sys.executable, "-m", "torch.distributed.run", *place, "--no-python", *WATTSMITH, *RUN, "--", *job]
    with subprocess.Popen(command, cwd=machine.folder, env=machine.env) as torchrun:
        steered_as_one(machine)
        (machine.folder / "stop").touch()
    result = end(machine, [])
    assert (torchrun.returncode, result["partial"], len(result["nodes"]), result["steered"]) == (0, False, 2, True)


@pytest.mark.parametrize("launcher", ["mpirun", "none"])
def test_ranks_of_mpi_and_of_no_launcher_are_steered(machine, launcher):
    machine.fit(2)
    mpi = {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "2", "PMIX_NAMESPACE": f"job-{os.getpid()}"}
    meet = ["--meet", f"127.0.0.1:{free_port()}", "--nodes", "2"]
    wrappers = [
        rank(machine, at, *meet) if launcher == "none" else rank(machine, at, **mpi, OMPI_COMM_WORLD_RANK=str(at))
        for at in range(2)
    ]
    steered_as_one(machine)
    result = end(machine, wrappers)
    assert (result["scope"], result["partial"], result["steered"], parts(machine)) == ("job", False, True, [])


def test_a_wrapper_of_the_jobs_next_run_waits_for_its_own_leader(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    rendezvous = Rendezvous("127.0.0.1", free_port(), "job", 4, elastic=True)
    with ExitStack() as stack:

        def start(role):
            return stack.enter_context(closing(ProcessChannel(replace(rendezvous, role=role), lambda: None)))

        old_leader, old_follower = start("leader"), start("follower")
        eventually(lambda: old_follower.rank == 1)
        old_leader.stop_admitting()
        old_leader.send(1, b"last")
        assert eventually(old_follower.receive) == [(0, b"last")]
        leader, follower = start("leader"), start("follower")
        time.sleep(3)  # longer than a stranger's port is tried
        assert [(channel.rank, channel.failure) for channel in (leader, follower)] == [(None, None)] * 2
        old_follower.close()
        assert eventually(old_leader.receive) == [(1, b"")]
        old_leader.close()
        follower.send(0, b"first")
        assert eventually(leader.receive) == [(1, b"first")]


def test_a_link_that_hangs_does_not_hold_up_a_failed_job(machine):
    (site := machine.folder / "site").mkdir()
    (site / "zmq.py").write_text("import time; open('hanging', 'w'); time.sleep(1000)")
    machine.env["PYTHONPATH"] = str(site)
    job = ["sh", "-c", "until test -e hanging; do sleep 0.1; done; exit 7"]
    Wrapper(machine, "node", [*RUN, "--meet", f"127.0.0.1:{free_port()}", "--nodes", "2"], job).finish(7)
    assert (machine.result()["partial"], machine.result()["exit_status"]) == (True, 7)
    eventually(lambda: not machine.pids())


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--meet node1 -- true", "Add --nodes"),
        ("--nodes 2 -- true", "Add --meet"),
        ("--meet http://node1 --nodes 2 -- true", "is not an address"),
        ("--meet 127.0.0.1:29500 -- torchrun --nnodes 2 train.py", "the job's own"),
        ("--meet node1 --pid 2", "already running"),
    ],
)
def test_a_meeting_that_cannot_be_is_refused_before_the_job_starts(machine, options, said):
    done = machine.wattsmith("run", *options.split())
    assert (done.returncode, said in done.stderr, done.stderr.count("\n")) == (125, True, 1)
