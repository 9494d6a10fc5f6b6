"""The job runs as it would alone."""

import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.machine import JOB, TIMEOUT_S, WATTSMITH, eventually
from wattsmith.job.ranks import beyond_reach

REGEX = ["--progress-regex", r"step (\d+)"]
either_way = pytest.mark.parametrize("options", [[], REGEX], ids=["direct", "relayed"])


@either_way
def test_input_output_and_status_are_the_jobs(machine, options):
    data = bytes(range(256)) * 2000
    done = machine.wattsmith("run", *options, "--", "sh", "-c", "cat; echo oops >&2; exit 42", input=data, text=False)
    assert (done.returncode, done.stdout) == (42, data)
    assert [line for line in done.stderr.splitlines() if not line.startswith(b"wattsmith: ")] == [b"oops"]


def test_arguments_reach_the_job_untouched(machine):
    words = ["--json", "-", "--", "a b", "$(x)", "", "--help", "é\udcff"]
    done = machine.wattsmith("run", "--json", "result.json", "--", "printf", "%s|", *words, errors="surrogateescape")
    assert done.stdout == "|".join([*words, ""])
    assert machine.result()["command"][2:] == words


@either_way
def test_descriptors_are_inherited_and_none_of_ours_leak(machine, options):
    listing = ["sh", "-c", "ls /proc/$$/fd"]
    with open(machine.folder / "extra", "w") as extra:
        alone = machine.run(*listing, pass_fds=[extra.fileno()])
        wrapped = machine.wattsmith("run", *options, "--", *listing, pass_fds=[extra.fileno()])
    assert wrapped.stdout == alone.stdout


@either_way
def test_signal_dispositions_are_inherited(machine, options):
    show = ["grep", "^Sig[BI]", "/proc/self/status"]
    assert machine.run("nohup", *WATTSMITH, "run", *options, "--", *show).stdout == machine.run("nohup", *show).stdout


def test_the_environment_gains_only_the_hook(machine):
    machine.env |= {"PYTHONPATH": "/somewhere", "LANG": "C"}
    seen = dict(line.split("=", 1) for line in machine.wattsmith("run", "--", "env").stdout.splitlines())
    folder, hook = seen.pop("WATTSMITH_STEPS"), seen["PYTHONPATH"].partition(":")[0]
    assert seen == machine.env | {"PYTHONPATH": f"{hook}:/somewhere"}
    assert [file.name for file in Path(hook).glob("[!_]*")] == ["sitecustomize.py"]
    assert not Path("/dev/shm", folder).exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGSEGV])
def test_a_job_killed_by_a_signal_is_seen_so(machine, number):
    done = machine.wattsmith("measure", "--json", "result.json", "--", "sh", "-c", f"ulimit -c 0; kill -{number} $$")
    assert (done.returncode, machine.result()["exit_status"]) == (-number, 128 + number)


def test_commands_that_cannot_start_end_as_under_env(machine):
    script = machine.folder / "script"
    script.write_text("exit 5\n")
    assert [machine.wattsmith("run", "--", name).returncode for name in ("no-such", "./script", ".")] == [127, 126, 126]
    script.chmod(0o755)
    assert machine.wattsmith("run", "--", "./script").returncode == 5


def test_the_status_survives_an_ignored_sigchld(machine):
    ignore = lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # noqa: E731
    assert machine.wattsmith("run", "--", "sh", "-c", "exit 7", preexec_fn=ignore).returncode == 7


def test_a_closed_standard_error_leaves_the_status_alone(machine):
    assert machine.run("sh", "-c", '"$@" 2>&-', "-", *WATTSMITH, "run", "--", "sh", "-c", "exit 4").returncode == 4


def test_the_relay_keeps_the_order_of_merged_streams(machine):
    job = "for i in $(seq 200); do echo step $i; echo warn $i >&2; done"
    done = machine.wattsmith("measure", *REGEX, "--", "sh", "-c", job, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.stdout.splitlines()[:400] == [f"{word} {i + 1}" for i in range(200) for word in ("step", "warn")]
    assert "200 steps" in done.stdout


def test_a_reader_that_leaves_ends_the_job_as_it_would_alone(machine):
    done = machine.run("bash", "-c", 'set -o pipefail; "$@" | head -1', "-", *WATTSMITH, "run", *REGEX, "--", "yes")
    assert (done.stdout, done.returncode) == ("y\n", 128 + signal.SIGPIPE)


def test_a_pattern_that_never_finishes_does_not_hold_the_job_up(machine):
    job = [sys.executable, "-c", "print(('a' * 60 + '!\\n') * 5000, end='')"]
    done = machine.wattsmith("measure", "--progress-regex", "(a+)+$", "--", *job)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 5000)
    assert "too slow" in done.stderr


class Terminal:
    def __init__(self, machine, *command):
        self.ours, theirs = pty.openpty()
        termios.tcsetwinsize(self.ours, (31, 97))
        self.process = subprocess.Popen(
            command,
            cwd=machine.folder,
            env=machine.env,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self.shown = b""

    def read_until(self, text):
        with suppress(OSError):
            while text not in self.shown and select.select([self.ours], [], [], TIMEOUT_S)[0]:
                self.shown += os.read(self.ours, 4096)
        assert text in self.shown


@either_way
def test_a_terminal_stays_a_terminal(machine, options):
    code = """
import os, time
print([os.isatty(n) for n in range(3)], tuple(os.get_terminal_size(1)))
print("hello", input())
while os.get_terminal_size(1).columns != 120:
    time.sleep(0.01)
print("resized")"""
    terminal = Terminal(machine, *WATTSMITH, "run", *options, "--", sys.executable, "-c", code)
    terminal.read_until(b"[True, True, True] (97, 31)\r\n")
    os.write(terminal.ours, b"you\n")
    terminal.read_until(b"hello you\r\n")
    fcntl.ioctl(terminal.ours, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    terminal.read_until(b"resized\r\n")
    terminal.read_until(b"wattsmith: energy")
    assert terminal.process.wait(60) == 0


@either_way
def test_ctrl_c_at_a_terminal(machine, options):
    terminal = Terminal(machine, *WATTSMITH, "run", *options, "--", *JOB)
    machine.until_steered()
    os.write(terminal.ours, b"\x03")
    terminal.read_until(b"restored")
    assert terminal.process.wait(60) == 0
    assert machine.end_job() == ["SIGINT"]
    assert machine.as_found
    eventually(lambda: not machine.pids())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a job as another user")
def test_under_sudo_the_job_and_its_result_are_the_callers(machine):
    machine.env |= {"SUDO_UID": "65534", "SUDO_GID": "65534"}
    job = 'id -u; id -G; echo $USER; test -w "/dev/shm/$WATTSMITH_STEPS"'
    done = machine.wattsmith("run", "--json", "result.json", "--", "sh", "-c", job)
    assert (done.returncode, done.stdout.split()) == (0, ["65534", "65534", "nobody"])
    assert (machine.folder / "result.json").stat().st_uid == 65534
    relayed = machine.wattsmith("run", *REGEX, "--", "sh", "-c", "echo step 1 > /dev/stdout")
    assert (relayed.returncode, relayed.stdout) == (0, "step 1\n")
    machine.env["SUDO_COMMAND"] = "/bin/bash"
    assert machine.wattsmith("run", "--", "id", "-u").stdout == "0\n"


@pytest.mark.parametrize(
    ("command", "environment", "beyond"),
    [
        ("torchrun --nproc-per-node 8 t.py", {}, False),
        ("torchrun --nnodes 1 t.py", {"SLURM_JOB_NUM_NODES": "1"}, False),
        ("torchrun --nnodes=2 t.py", {}, True),
        ("torchrun --nnodes=1:4 t.py", {}, True),
        ("accelerate launch --num_machines 3 t.py", {}, True),
        ("srun python t.py", {"SLURM_NNODES": "4"}, True),
        ("python t.py", {"SLURM_NNODES": "4", "SLURM_STEP_NUM_NODES": "1"}, False),
        ("python t.py", {"SLURM_STEP_NUM_TASKS": "4"}, True),
        ("python t.py", {"OMPI_COMM_WORLD_SIZE": "2"}, True),
        ("python t.py", {"WORLD_SIZE": "1"}, False),
    ],
    ids=json.dumps,
)
def test_jobs_that_reach_beyond_the_command(command, environment, beyond):
    assert bool(beyond_reach(command.split(), environment)) is beyond
