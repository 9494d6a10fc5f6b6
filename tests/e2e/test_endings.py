"""However a run is ended, the job is unharmed and the GPU is as found."""

import os
import signal

import pytest

from tests.support.machine import JOB, eventually


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_job_hears_a_signal_exactly_once(machine, number, send):
    process = machine.start(job=["--status", "3"])
    machine.until_steered()
    send(process.pid, number)
    assert process.wait(60) == 3
    assert machine.end_job() == [number.name]
    assert machine.as_found
    assert machine.result()["exit_status"] == 3


def test_a_signal_to_every_process_as_slurm_sends_it(machine):
    process = machine.start("--progress-regex", "step", job=["--signal", "log"])
    machine.until_steered()
    os.kill(machine.keeper(), signal.SIGTERM)
    os.killpg(process.pid, signal.SIGTERM)
    assert process.wait(60) == 0
    assert machine.end_job() == ["SIGTERM"]
    assert machine.as_found
    assert machine.result()["restored"]


@pytest.mark.parametrize(("options", "job"), [([], "step"), (["--progress-regex", r"step (\d+)"], "log")])
def test_kill_9_of_run(machine, options, job):
    process = machine.start(*options, job=["--signal", job])
    machine.until_steered()
    process.kill()
    eventually(lambda: machine.as_found and not machine.journals)
    assert machine.end_job() == []
    eventually(lambda: not machine.pids())
    if job == "log":
        steps = int((machine.folder / "finished").read_text())
        assert (machine.folder / "stdout").read_text().splitlines() == [f"step {n + 1}" for n in range(steps)]


def kill_run_and_keeper(machine, *options):
    process = machine.start(*options)
    while True:
        machine.until_steered()
        process.send_signal(signal.SIGSTOP)
        if not machine.as_found:
            break
        process.send_signal(signal.SIGCONT)
    os.kill(machine.keeper(), signal.SIGKILL)
    process.kill()
    process.wait()
    assert machine.end_job() == []
    eventually(lambda: not machine.pids())
    assert not machine.as_found
    machine.gpu.pid = 0  # nobody may reap the orphan, and a real driver lists no zombies


@pytest.mark.parametrize(
    ("traits", "options"), [({}, []), ({"no_lock": 1}, []), ({"limit_w": 270}, ["--knobs", "power"])]
)
def test_kill_9_of_the_keeper_too_then_restore(machine, traits, options):
    machine.fit(**traits)
    kill_run_and_keeper(machine, *options)
    assert "sudo wattsmith restore" in machine.wattsmith("doctor").stdout
    done = machine.wattsmith("restore")
    assert (done.returncode, done.stdout.endswith(": restored\n")) == (0, True)
    assert machine.as_found
    assert machine.wattsmith("restore").stdout == "Nothing to restore.\n"


def test_the_next_run_replays_the_journal(machine):
    kill_run_and_keeper(machine)
    done = machine.wattsmith("run", "--", "sleep", "3")
    assert "is now restored" in done.stderr
    assert machine.as_found


def test_the_next_run_spares_a_lock_set_since_the_crash(machine):
    kill_run_and_keeper(machine)
    machine.gpu.lock_min = machine.gpu.lock_max = 1110
    (machine.folder / "stop").unlink()
    done = machine.wattsmith("run", "--", *JOB, "--seconds", "3")
    assert "sudo wattsmith restore" in done.stderr
    assert machine.gpu.lock_max == 1110


def test_pkill_by_the_scripts_name_reaches_the_job_once(machine):
    process = machine.start()
    machine.until_steered()
    for pid in machine.pids(b"job.py"):
        os.kill(pid, signal.SIGTERM)
    assert process.wait(60) == 0
    assert machine.end_job() == ["SIGTERM"]


def test_restore_under_the_guard_changes_nothing(machine):
    kill_run_and_keeper(machine)
    attempts = machine.gpu.attempts
    machine.env["WATTSMITH_READ_ONLY"] = "1"
    done = machine.wattsmith("restore")
    assert (done.returncode, "WATTSMITH_READ_ONLY" in done.stderr) == (2, True)
    assert (machine.gpu.attempts, len(machine.journals)) == (attempts, 1)


def test_kill_9_of_the_keeper_alone_is_mended_while_the_job_runs(machine):
    machine.start()
    machine.until_steered()
    os.kill(machine.keeper(), signal.SIGKILL)
    eventually(lambda: "Steering has stopped" in machine.said() and machine.as_found and not machine.journals)
    assert machine.finish()["restored"]


def test_restore_leaves_a_live_run_alone(machine):
    machine.start("--max-slowdown", "50", job=["--signal", "none"])
    done = eventually(lambda: "left alone" in (done := machine.wattsmith("restore")).stdout and done)
    assert done.returncode == 0
    assert machine.finish()["steered"]


def test_the_keeper_restores_while_run_is_stopped(machine):
    process = machine.start()
    machine.until_steered()
    process.send_signal(signal.SIGSTOP)
    eventually(lambda: machine.as_found)
    process.send_signal(signal.SIGCONT)
    machine.until_steered()
    machine.finish()
    assert machine.as_found
