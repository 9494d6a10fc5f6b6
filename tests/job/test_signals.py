"""Every signal reaches the job once, job control works, and the job inherits what it would alone."""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.job.test_job import Terminal, either_way
from tests.support.machine import TIMEOUT_S, WATTSMITH, eventually

CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
# A stop and a SIGCONT cancel each other while they are pending.
ONE_BY_ONE = [signal.SIGTSTP, signal.SIGCONT, signal.SIGTTIN, signal.SIGTTOU]
TOGETHER = [number for number in CATCHABLE if number not in ONE_BY_ONE]
LAST = signal.SIGRTMAX
RECORDER = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print(os.getpid(), flush=True)
while True:
    print(signal.sigwaitinfo(signal.valid_signals()).si_signo, flush=True)
"""
SHOW = ["grep", "^Sig[BI]", "/proc/self/status"]


def start(machine, code, *wrapper, **options):
    """In a group of its own within our session, as a shell would: an orphaned group ignores stops."""
    command = [*WATTSMITH, *(wrapper or ["measure"]), "--", sys.executable, "-c", code]
    process = subprocess.Popen(
        command, cwd=machine.folder, env=machine.env, stdout=subprocess.PIPE, bufsize=0, process_group=0, **options
    )
    job = next_number(process)
    eventually(lambda: machine.pids(b"cat\0-\0"))
    return process, job


def next_number(process):
    assert select.select([process.stdout], [], [], TIMEOUT_S)[0], "it never came"
    return int(process.stdout.readline())


def heard(process, count):
    """That many signals, and no more before one that is sent afterwards."""
    numbers = [next_number(process) for _ in range(count)]
    os.kill(process.pid, LAST)
    assert next_number(process) == LAST
    return sorted(numbers)


def is_stopped(pid):
    return "\nState:\tT" in Path(f"/proc/{pid}/status").read_text()


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_every_signal_reaches_the_job_once(machine, send):
    process, job = start(machine, RECORDER)
    numbers = [number for number in TOGETHER if number != LAST]
    for number in numbers:
        send(process.pid, number)
    assert heard(process, len(numbers)) == numbers
    for number in ONE_BY_ONE:
        send(process.pid, number)
        assert heard(process, 1) == [number]
    for _ in range(5):
        send(process.pid, signal.SIGRTMIN)
    assert heard(process, 5) == [signal.SIGRTMIN] * 5
    os.kill(job, signal.SIGKILL)
    assert process.wait(TIMEOUT_S) == -signal.SIGKILL


def test_a_sweep_passes_signals_on(machine):
    process, job = start(machine, RECORDER, "sweep", "-o", "sweep.csv")
    for number in (signal.SIGWINCH, signal.SIGPWR, signal.SIGTSTP, signal.SIGRTMIN + 1):
        os.kill(process.pid, number)
        assert heard(process, 1) == [number]
    os.kill(job, signal.SIGKILL)
    assert process.wait(TIMEOUT_S) == -signal.SIGKILL


def test_a_signal_that_was_inherited_as_ignored_reaches_a_job_that_asks_for_it(machine):
    process, job = start(machine, RECORDER, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    os.kill(process.pid, signal.SIGHUP)
    assert heard(process, 1) == [signal.SIGHUP]
    os.kill(job, signal.SIGKILL)
    process.wait(TIMEOUT_S)


def test_our_own_broken_pipe_is_not_the_jobs(machine):
    machine.env["PYTHONPATH"] = str(machine.folder)
    (machine.folder / "sitecustomize.py").write_text("""
import os, signal, sys
def write_to_nobody():
    source, end = os.pipe()
    os.close(source)
    try:
        os.write(end, b"x")
    except BrokenPipeError:
        pass
sys.addaudithook(lambda event, _: event == "os.posix_spawn" and write_to_nobody())""")
    assert machine.wattsmith("measure", "--", "sleep", "0.5").returncode == 0


def test_the_wrapper_stops_and_goes_on_with_the_job(machine):
    process, job = start(machine, "import os, time; print(os.getpid(), flush=True); time.sleep(100)")
    ways = [
        (os.kill, process.pid, signal.SIGTSTP),
        (os.killpg, process.pid, signal.SIGTTIN),
        (os.kill, job, signal.SIGSTOP),
    ]
    for send, target, number in ways:
        send(target, number)
        assert eventually(lambda: os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOHANG)).si_status == number
        assert is_stopped(job)
        send(target, signal.SIGCONT)
        eventually(lambda: not is_stopped(job) and not is_stopped(process.pid))
    os.kill(job, signal.SIGSTOP)
    eventually(lambda: is_stopped(process.pid))
    os.kill(job, signal.SIGKILL)
    assert process.wait(TIMEOUT_S) == -signal.SIGKILL
    eventually(lambda: not machine.pids())


@either_way
def test_ctrl_z_and_fg_in_a_shell(machine, options):
    (machine.folder / "ask.py").write_text("print('asking'); print('hello', input()); raise SystemExit(6)")
    machine.env["HISTFILE"] = "/dev/null"
    terminal = Terminal(
        machine, "bash", "--norc", "-s", "--", *WATTSMITH, "run", *options, "--", sys.executable, "ask.py"
    )
    for typed, shown in [
        (b'"$@"\n', b"asking"),
        (b"\x1a", b"Stopped"),
        (b"bg; wait %1; echo read=$?\n", b"read=%d" % (128 + signal.SIGTTIN)),
        (b"fg; exit\n", b'"$@"\r\n'),
        (b"you\n", b"hello you"),
    ]:
        terminal.shown = b""
        os.write(terminal.ours, typed)
        terminal.read_until(shown)
    assert terminal.process.wait(TIMEOUT_S) == 6


def ignore_and_block():
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTSTP, signal.SIGSEGV, signal.SIGRTMIN):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGPIPE, signal.SIGRTMAX})


@pytest.mark.parametrize("wrapper", [["run"], ["sweep", "-o", "sweep.csv"]], ids=["run", "sweep"])
def test_the_job_inherits_ignored_and_blocked_signals(machine, wrapper):
    alone = machine.run(*SHOW, preexec_fn=ignore_and_block).stdout
    wrapped = machine.wattsmith(*wrapper, "--", *SHOW, preexec_fn=ignore_and_block).stdout
    assert wrapped.splitlines()[:2] == alone.splitlines()


@pytest.mark.parametrize("ignored", ["PIPE", "XFSZ", "HUP"])
def test_the_job_inherits_what_a_shell_ignores(machine, ignored):
    shell = ["sh", "-c", f"trap '' {ignored}; \"$@\"; exit", "-"]
    assert machine.run(*shell, *WATTSMITH, "measure", "--", *SHOW).stdout == machine.run(*shell, *SHOW).stdout


def test_a_services_job_ignores_sigpipe(machine):
    service = ["sh", "-c", "trap '' PIPE; SYSTEMD_EXEC_PID=$$ exec \"$@\"", "-"]
    assert machine.run(*service, *WATTSMITH, "measure", "--", *SHOW).stdout == machine.run(*service, *SHOW).stdout


def test_the_wrapper_ends_by_the_jobs_signal_even_if_it_inherited_it_blocked(machine):
    code = "import signal; signal.pthread_sigmask(signal.SIG_SETMASK, []); signal.raise_signal(signal.SIGTERM)"
    done = machine.wattsmith("measure", "--", sys.executable, "-c", code, preexec_fn=ignore_and_block)
    assert done.returncode == -signal.SIGTERM
