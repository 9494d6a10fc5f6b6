"""One seeded run on the stand-in GPUs, killed or faulted at a random moment. benchmarks/faults.py makes hundreds."""

import json
import os
import random
import signal
import subprocess
import time
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np
from conftest import JOB, PATIENCE_S, WATTSMITH, eventually
from prometheus_client.parser import text_string_to_metric_families
from test_tune_gpu import SOURCE, SPEC

from wattsmith.store.result import read_result
from wattsmith.store.sweep import read_sweep
from wattsmith.store.trials import Journal

RUN = ["run", "--max-slowdown", "30", "--metrics-file", "job.prom"]
COMMANDS = {
    "run": [*RUN, "--", *JOB],
    "run, two GPUs": [*RUN, "--", *JOB, "--gpus", "3"],
    "run, power limit": [*RUN, "--knobs", "power", "--progress-regex", "step", "--", *JOB, "--signal", "log"],
    "run, fixed": ["run", "--setting", "1200,250W", "--", *JOB],
    "run, AMD": [*RUN, "--", *JOB, "--amd"],
    "run, service": [*RUN, "--", *JOB],
    "sweep": ["sweep", "-o", "sweep.csv", "--", *JOB, "--seconds", "1.5"],
    "tune": ["tune", "spec.toml", "--strategy", "exhaustive", "--journal", "trials.jsonl"],
}
SIGNALS = {"SIGINT": signal.SIGINT, "SIGTERM": signal.SIGTERM, "SIGHUP": signal.SIGHUP}
KILLS = ("kill the command", "kill the keeper", "kill both", "kill the job", "kill everything")
DRIVERS = ("flaky", "denied", "lost", "reset_fails")
FAULTS = (*SIGNALS, *KILLS, *DRIVERS)
LEAVE_NOBODY = ("kill both", "kill everything", "denied", "lost", "reset_fails")  # who could restore the GPU


@dataclass(frozen=True)
class Outcome:
    command: str
    fault: str
    was_changed: bool  # at that moment
    needed_restore: bool


def play(machine, seed):
    """Raises AssertionError if a promise is broken."""
    rng = random.Random(seed)
    command = list(COMMANDS)[seed % len(COMMANDS)]
    fault = rng.choice([one for one in FAULTS if not ("AMD" in command and one in DRIVERS)])
    service = _prepare(machine, command)
    name, *options = COMMANDS[command]
    with (machine.folder / "stderr").open("w") as said:
        process = subprocess.Popen(
            [*WATTSMITH, name, "--json", "result.json", *options],
            cwd=machine.folder,
            env=machine.env,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=said,
        )
    if rng.random() < 0.8:  # or else during its start
        eventually(lambda: not machine.as_found or process.poll() is not None)
    time.sleep(rng.uniform(0, 3 if name == "run" else 7) * rng.random())
    assert process.poll() is None, machine.said()
    was_changed, jobs = not machine.as_found, _jobs(machine)
    _strike(machine, fault, process, rng)

    time.sleep(rng.uniform(0, 2))
    if name == "run" and jobs and fault not in (*SIGNALS, "kill the job", "kill everything"):
        assert machine.end_job() == [], "the job heard a signal"
    (machine.folder / "stop").touch()
    if name != "run":
        process.terminate()
    process.wait(PATIENCE_S)
    if service:
        service.terminate()
        service.wait(PATIENCE_S)
    eventually(lambda: not machine.pids())

    needed_restore = not machine.as_found
    _check_files(machine, needed_restore)
    killed_service = service and fault == "kill the keeper"  # systemd would have started it again
    assert not needed_restore or fault in LEAVE_NOBODY or killed_service, "a GPU was left changed"
    if machine.journals:
        if fault in DRIVERS:
            _set(machine, fault, 0)
        assert machine.wattsmith("restore").returncode == 0
    assert machine.as_found and not machine.journals, "restore left a GPU changed"
    assert "fault of its own" not in machine.said() and ("Traceback" not in machine.said() or fault == "SIGINT")
    return Outcome(command, fault, was_changed, needed_restore)


def _prepare(machine, command):
    if "AMD" in command:
        machine.fit_amd()
    else:
        machine.fit(2 if "two" in command else 1, ridge_mhz=900)
    (machine.folder / "work.cu").write_text(SOURCE)
    (machine.folder / "spec.toml").write_text(SPEC)
    np.save(machine.folder / "answer.npy", [8, 64, 77])
    if "service" not in command:
        return None
    service = subprocess.Popen([*WATTSMITH, "keeper"], env=machine.env, stderr=subprocess.DEVNULL)
    eventually((machine.run_dir / "keeper.sock").exists)
    return service


def _jobs(machine):
    return set(machine.pids(b"job.py") + machine.pids(b".worker")) - set(machine.pids(b"\0wattsmith\0"))


def _strike(machine, fault, process, rng):
    if fault in SIGNALS:
        rng.choice([os.kill, os.killpg])(process.pid, SIGNALS[fault])
    elif fault in DRIVERS:
        _set(machine, fault, 1)
    else:
        keepers = machine.pids(b"wattsmith.keeper") + machine.pids(b"wattsmith\0keeper")
        victims = ([process.pid], keepers, [process.pid, *keepers], _jobs(machine), machine.pids())
        for pid in victims[KILLS.index(fault)]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _set(machine, trait, value):
    for gpu in machine.gpus:
        setattr(gpu, trait, value)


def _check_files(machine, left_changed):
    folder = machine.folder
    for path in (*machine.journals, *folder.glob("state-home/**/*.json")):
        assert json.loads(path.read_text())["format"] == 1
    if (path := folder / "result.json").exists():
        assert not (left_changed and read_result(str(path))["restored"]), "it says that the GPU is restored"
    if (path := folder / "job.prom").exists():
        assert list(text_string_to_metric_families(path.read_text()))
    kept = 0
    if (path := folder / "sweep.csv").exists() and path.stat().st_size:
        kept = sum(len(point.repeats) for point in read_sweep(str(path)).workloads[0].points)
    if (path := folder / "trials.jsonl").exists():
        with closing(Journal(path, "", lambda _: None)) as journal:
            assert not journal.damaged
            kept = journal.foreign
    assert kept >= machine.said().count(" [") - machine.said().count("(setting)"), "a trial was reported, and lost"
