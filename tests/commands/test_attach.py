"""`run --pid`."""

import json
import os
import signal
import subprocess
import time

import pytest

from tests.support.machine import JOB, TIMEOUT_S, WATTSMITH, eventually


def begin(machine, *options, wrapper=(), at_work=True, **more_env):
    command = [*wrapper, *JOB, "--signal", "none", *options]
    job = subprocess.Popen(command, cwd=machine.folder, env=machine.env | more_env)
    eventually(lambda: not at_work or any(gpu.pid for gpu in machine.gpus))
    return job


def attach(machine, job, *options):
    command = [*WATTSMITH, "run", "--json", "result.json", "--max-slowdown", "20", "--pid", str(job.pid), *options]
    with (machine.folder / "stderr").open("w") as err:
        machine.process = subprocess.Popen(command, cwd=machine.folder, env=machine.env, stderr=err)


def test_it_steers_by_the_power_limit_until_the_job_ends(machine):
    machine.fit(2)
    job = begin(machine, "--gpus", "2", wrapper=["sh", "-c", '"$@"; exit', "sh"])
    attach(machine, job)
    machine.until_steered()
    assert machine.gpus[1].limit_w < 300 and machine.gpus[1].lock_max == 0
    result = machine.finish()  # while the job is a zombie, since nobody has waited for it
    assert machine.as_found and machine.gpus[0].attempts == machine.gpus[1].resets == 0
    assert (result["pid"], result["exit_status"], result["steered"]) == (job.pid, None, True)
    assert result["command"][:2] == ["sh", "-c"] and len(result["devices"]) == 1
    assert job.wait() == 0


def test_knobs_overrides_that(machine):
    attach(machine, begin(machine), "--knobs", "core")
    eventually(lambda: machine.gpu.lock_max)
    machine.finish()
    assert machine.as_found


def test_it_waits_for_a_job_that_has_not_reached_its_gpu(machine):
    attach(machine, begin(machine, wrapper=["sh", "-c", 'sleep 2; exec "$@"', "sh"], at_work=False))
    machine.until_steered()
    assert machine.finish()["steered"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_detaches_and_the_job_hears_nothing(machine, number):
    job = begin(machine)
    attach(machine, job)
    machine.until_steered()
    machine.process.send_signal(number)
    assert machine.process.wait(TIMEOUT_S) == 0
    assert machine.as_found and machine.result()["restored"]
    assert job.poll() is None
    assert machine.end_job() == []


@pytest.mark.parametrize(
    "traits",
    [{"other_pid": os.getpid()}, {"host_pid": 4_000_000}, {"desktop_pid": 1, "desktop_mib": 6000}],
    ids=["other", "host", "game"],
)
def test_without_proof_that_the_gpu_is_the_jobs_alone_it_only_measures(machine, traits):
    gpu = machine.fit(**traits)
    attach(machine, begin(machine))
    eventually(lambda: "not provably the job's" in machine.said())
    time.sleep(4)
    result = machine.finish()
    assert gpu.attempts == 0 and not result["steered"]
    assert result["energy_j"] > 0 and result["devices"][0]["shared"]


def test_a_stranger_who_arrives_ends_the_steering(machine):
    attach(machine, begin(machine))
    machine.until_steered()
    machine.gpu.other_pid = 4_000_000
    eventually(lambda: "Steering has stopped" in machine.said())
    eventually(lambda: machine.as_found)
    machine.finish()


def test_one_rank_of_several_is_only_measured(machine):
    attach(machine, begin(machine, WORLD_SIZE="4"))
    eventually(lambda: "one rank of several" in machine.said())
    assert not machine.finish()["steered"]


def test_a_launcher_whose_ranks_span_machines_is_only_measured(machine):
    attach(machine, begin(machine, wrapper=["sh", "-c", 'WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 "$@"; exit', "sh"]))
    eventually(lambda: "only measured" in machine.said())
    assert not machine.finish()["steered"]
    assert "several machines" in machine.said()


def test_a_process_that_uses_no_gpu_is_said_so_and_the_result_can_be_printed(machine):
    with subprocess.Popen(["sleep", "4"]) as job:
        done = machine.wattsmith("run", "--pid", str(job.pid), "--json", "-")
    assert done.returncode == 0 and "not seen at work" in done.stderr
    assert not json.loads(done.stdout)["steered"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["4000000"], "no process 4000000"),
        (["0"], "not one process id"),
        (["12 34"], "not one process id"),
        (["-5"], "not one process id"),
        (["2", "--", "true"], "takes no command"),
        (["2", "--progress-regex", "x"], "cannot be read"),
    ],
)
def test_bad_input(machine, arguments, cause):
    done = machine.wattsmith("run", "--pid", *arguments)
    assert done.returncode == 125
    assert cause in done.stderr and done.stderr.count("\n") == 1
