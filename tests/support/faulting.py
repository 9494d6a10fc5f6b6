"""One seeded run on the stand-in GPUs, killed or faulted at a random moment. benchmarks/faults.py makes a thousand."""

import json
import os
import random
import re
import signal
import subprocess
import time
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from tests.commands.test_tune_gpu import SOURCE, SPEC
from tests.standin.gpus import states
from tests.support.machine import JOB, TIMEOUT_S, WATTSMITH, eventually
from wattsmith.store.result import read_result
from wattsmith.store.sweep import read_sweep
from wattsmith.store.trials import TrialJournal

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
STOPS = {"stop the command": 4, "stop it for long": 17}  # seconds. The keeper waits for 15.
FAULTS = (*SIGNALS, *KILLS, *DRIVERS, *STOPS)
HARMLESS = ("", "woken", "desktop", "sluggish", "deprecated")
CAPPED = ("ceiling", "ceiling+deprecated", "high ceiling", "locked", "locked+woken", "boosting")
THROTTLED = ("throttled", "throttled+sluggish")
UNTOUCHABLE = ("neighbour", "container")
MISSED_S = 0.25  # of lost time: a summary whose interval misses the truth by more is false
LEAVE_NOBODY = ("kill both", "kill everything", "denied", "lost", "reset_fails")  # who could restore the GPU


@dataclass(frozen=True)
class Outcome:
    command: str
    found: str
    fault: str
    was_changed: bool  # at that moment
    needed_restore: bool
    had_summary: bool


def play(machine, seed):
    """Raises AssertionError if a promise is broken."""
    rng = random.Random(seed)
    command = list(COMMANDS)[seed % len(COMMANDS)]
    fault = rng.choice([one for one in FAULTS if not ("AMD" in command and one in DRIVERS)])
    found = rng.choice(_states_for(command))
    machine.scenario = f"{command}; found {found or 'as usual'}; {fault}"
    service = _prepare(machine, command, found)
    name, *options = COMMANDS[command]
    container = _container(machine) if found == "container" else []
    with (machine.folder / "stderr").open("w") as said:
        process = subprocess.Popen(
            [*container, *WATTSMITH, name, "--json", "result.json", *options],
            cwd=machine.folder,
            env=machine.env,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=said,
        )
    if rng.random() < 0.8:  # or else during its start
        eventually(lambda: _under_way(machine, found) or process.poll() is not None)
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
    process.wait(TIMEOUT_S)
    if service:
        service.terminate()
        service.wait(TIMEOUT_S)
    eventually(lambda: not machine.pids())

    needed_restore = not machine.as_found
    _check_files(machine, needed_restore)
    had_summary = name == "run" and (machine.folder / "result.json").exists()
    if had_summary and "AMD" not in command:
        _check_summary(machine, found)
    assert found not in UNTOUCHABLE or not machine.gpu.attempts, "it wrote to a GPU that it must leave alone"
    killed_service = service and fault == "kill the keeper"  # systemd would have started it again
    assert not needed_restore or fault in LEAVE_NOBODY or killed_service, "a GPU was left changed"
    if machine.journals:
        if fault in DRIVERS:
            _set(machine, fault, 0)
        assert machine.wattsmith("restore").returncode == 0
    assert machine.as_found and not machine.journals, "restore left a GPU changed"
    assert "fault of its own" not in machine.said() and ("Traceback" not in machine.said() or fault == "SIGINT")
    return Outcome(command, found, fault, was_changed, needed_restore, had_summary)


def _states_for(command):
    if "AMD" in command:
        return [""]
    if command == "tune":  # its spec names clocks
        return HARMLESS
    if command in ("sweep", "run, fixed"):
        return (*HARMLESS, *CAPPED)
    has_containers = os.geteuid() == 0 and "service" not in command
    return (*HARMLESS, *CAPPED, *THROTTLED, *(UNTOUCHABLE if has_containers else ["neighbour"]))


def _container(machine):
    """Its journal's folder would end with it."""
    machine.run_dir.mkdir()
    return ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs tmpfs {machine.run_dir} && exec "$@"', "sh"]


def _prepare(machine, command, found):
    if "AMD" in command:
        machine.fit_amd()
    else:
        machine.fit(2 if "two" in command else 1, ridge_mhz=900, **states(*set(found.split("+")) - {"", "container"}))
    (machine.folder / "work.cu").write_text(SOURCE)
    (machine.folder / "spec.toml").write_text(SPEC)
    np.save(machine.folder / "answer.npy", [8, 64, 77])
    if "service" not in command:
        return None
    service = subprocess.Popen([*WATTSMITH, "keeper"], env=machine.env, stderr=subprocess.DEVNULL)
    eventually((machine.run_dir / "keeper.sock").exists)
    return service


def _under_way(machine, found):
    return machine.gpu.steps > 40 if found in UNTOUCHABLE else not machine.as_found


def _jobs(machine):
    return set(machine.pids(b"job.py") + machine.pids(b".worker")) - set(machine.pids(b"\0wattsmith\0"))


def _strike(machine, fault, process, rng):
    if fault in SIGNALS:
        rng.choice([os.kill, os.killpg])(process.pid, SIGNALS[fault])
    elif fault in DRIVERS:
        _set(machine, fault, 1)
    elif fault in STOPS:
        process.send_signal(signal.SIGSTOP)
        time.sleep(STOPS[fault])
        process.send_signal(signal.SIGCONT)
    else:
        keepers = machine.pids(b"wattsmith.keeper") + machine.pids(b"wattsmith\0keeper")
        victims = ([process.pid], keepers, [process.pid, *keepers], _jobs(machine), machine.pids())
        for pid in victims[KILLS.index(fault)]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _set(machine, trait, value):
    for gpu in machine.gpus:
        setattr(gpu, trait, value)


def _check_summary(machine, found):
    result, gpu = machine.result(), machine.gpu
    assert result["steered"] or gpu.steps == 0 or _lost_s(gpu) < MISSED_S, "it says that nothing was changed"
    assert gpu.writes or not result["steered"], "it says that the GPU was steered"
    if not result["devices"]:  # it was lost before the command began
        return
    assert found != "neighbour" or result["devices"][0]["shared"], "it bills a neighbour's work"
    assert not result["settings"] or abs(sum(used["time_pct"] for used in result["settings"]) - 100) < 0.1
    if (energy_j := result["devices"][0]["energy_j"]) is not None:
        assert energy_j <= 1.05 * gpu.energy_j + 30, "it gives more energy than the GPU used"
        assert energy_j >= 0.95 * (gpu.energy_j - 50 * _idle_outside_s(machine, result)) - 30, "it gives too little"
    if result["slowdown_interval_pct"]:
        low_s, high_s = (result["duration_s"] * pct / (100 + pct) for pct in result["slowdown_interval_pct"])
        assert low_s - MISSED_S <= _lost_s(gpu) <= high_s + MISSED_S, f"{_lost_s(gpu)} s lost, not {low_s} to {high_s}"


def _lost_s(gpu):
    return gpu.stepped_s - gpu.steps * gpu.first_step_s


def _idle_outside_s(machine, result):
    return machine.gpu.settled_at - machine.fitted_s - result["duration_s"]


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
        with closing(TrialJournal(path, "", lambda _: None)) as journal:
            assert not journal.damaged
            kept = journal.foreign
    assert kept >= len(re.findall(r" \[\d", machine.said())) - machine.said().count("(setting)"), (
        "a trial was reported, and lost"
    )
