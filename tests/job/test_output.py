"""Output that passes through the relay is delivered, or the job fails. And what changes as a container's process 1."""

import os
import pty
import resource
import signal
import subprocess
import sys
import time

import pytest

from tests.support.machine import JOB, TIMEOUT_S, WATTSMITH, eventually

RELAYED = [*WATTSMITH, "measure", "--json", "result.json", "--progress-regex", r"step (\d+)", "--"]
PRINTS = [sys.executable, "-c", "for n in range(100_000): print('step', n)"]


@pytest.fixture
def first_process(machine):
    prefix = ["unshare", "-pf", "--mount-proc"]
    if machine.run(*prefix, "true").returncode:
        pytest.skip("PID namespaces are not allowed here")
    return prefix


def start(machine, *command, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen(command, cwd=machine.folder, env=machine.env, **options)


@pytest.mark.parametrize(
    "job", [PRINTS, ["yes"], ["echo", "step 1"]], ids=["python", "endless", "only the last write fails"]
)
def test_a_full_disk_fails_the_job_as_it_does_alone(machine, job):
    with open("/dev/full", "w") as full:
        done = machine.run(*RELAYED, *job, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, machine.result()["exit_status"]) == (1, 1)
    assert "could not be written (No space left on device)" in done.stderr


def test_a_job_that_handles_the_failure_keeps_its_status(machine):
    code = "import os\ntry:\n while True: print('step 1')\nexcept OSError: os._exit(9)"
    with open("/dev/full", "w") as full:
        assert machine.run(*RELAYED, sys.executable, "-c", code, stdout=full).returncode == 9


def test_output_resumes_when_there_is_room_again(machine):
    code = """
import os, time
def written(line):
    time.sleep(0.01)
    try:
        return os.write(1, line)
    except OSError:
        return 0
count = 0
while written(b"x" * 40_000):
    count += 40_000
os.rename("log", "full")
os.truncate("full", 0)
while not written(b"the end"):
    pass
open("count", "w").write(str(count))"""
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))  # noqa: E731
    with open(machine.folder / "log", "a") as log:
        done = machine.run(*RELAYED, sys.executable, "-c", code, stdout=log, stderr=subprocess.PIPE, preexec_fn=limit)
    assert (done.returncode, "File too large" in done.stderr) == (0, True)
    rest = int((machine.folder / "count").read_text()) - 300_000
    assert (machine.folder / "full").read_text() == "x" * rest + "the end"


def test_a_terminal_that_has_gone_fails_the_job(machine):
    ours, theirs = pty.openpty()
    process = start(machine, *RELAYED, "yes", stdout=theirs)
    os.close(theirs)
    os.read(ours, 1)
    os.close(ours)
    assert process.wait(TIMEOUT_S) == 1


def test_a_killed_relay_is_no_success(machine):
    process = start(machine, *RELAYED, "sh", "-c", "echo step 1; read line", stdin=subprocess.PIPE)
    process.stdout.readline()
    os.kill(*machine.pids(b"job.relay"), signal.SIGKILL)
    assert b"could not be written" in process.communicate(b"\n", TIMEOUT_S)[1]
    assert process.returncode == 1


def test_a_closed_stream_stays_closed(machine):
    job = ["sh", "-c", "echo step 1; ls /proc/$$/fd"]
    assert (
        machine.run("sh", "-c", '"$@" <&- 2>&-', "-", *RELAYED, *job).stdout
        == machine.run("sh", "-c", '"$@" <&- 2>&-', "-", *job).stdout
    )
    assert machine.result()["steps"] == 1


def test_as_process_1_a_slow_reader_gets_everything_and_a_daemon_holds_nothing_up(machine, first_process):
    process = start(machine, *first_process, *RELAYED, "sh", "-c", "seq 20000; sleep 1000 & touch written")
    eventually((machine.folder / "written").exists)
    time.sleep(4.5)  # longer than any wait with a limit
    assert process.communicate(timeout=TIMEOUT_S)[0].split() == [b"%d" % (n + 1) for n in range(20000)]
    assert process.returncode == 0


def test_a_daemon_that_never_stops_writing_holds_nothing_up(machine, first_process):
    done = machine.run(*first_process, *RELAYED, "sh", "-c", "yes $(seq 500) & exit 3", stdout=subprocess.DEVNULL)
    assert done.returncode == 3


def test_a_signal_ends_the_wait_for_a_reader_that_is_stuck(machine):
    process = start(machine, *RELAYED, "sh", "-c", "seq 20000; touch written")
    eventually((machine.folder / "written").exists)
    eventually(lambda: not machine.pids(b"cat\0-\0"))  # the wrapper has seen the job end
    time.sleep(0.5)
    process.terminate()
    assert process.wait(TIMEOUT_S) == 1
    assert b"before the job's output had all been read" in process.communicate()[1]


def test_as_process_1_orphans_are_reaped_and_a_signal_shows_in_the_status(machine, first_process):
    job = (
        "orphan=$(sh -c 'sleep 0.1 & echo $!'); while test -e /proc/$orphan; do sleep 0.05; done; kill 1; exec sleep 99"
    )
    assert machine.run(*first_process, *WATTSMITH, "measure", "--", "sh", "-c", job).returncode == 128 + signal.SIGTERM


def test_a_daemon_of_the_job_is_no_stranger_on_its_gpu(machine):
    job = '(setsid "$@" --seconds 3 &); until test -e finished; do sleep 0.1; done'
    result, said = machine.measure("sh", "-c", job, "-", *JOB)
    assert "someone else" not in said
    assert [device["shared"] for device in result["devices"]] == [False]
