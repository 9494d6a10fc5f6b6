"""`wattsmith sweep` on the stand-in driver."""

import csv
import os
import signal
import sys
import time

import pytest

from tests.report.test_report import assert_survives_conversion
from tests.support.machine import JOB, TIMEOUT_S, eventually, manual_page
from wattsmith.commands.sweep import same_work
from wattsmith.core.setting import AS_FOUND
from wattsmith.core.trial import Span, SweepTrial
from wattsmith.results.sweep import SweepResult
from wattsmith.store.sweep import read_sweep

BRIEF = ("--seconds", "1.25")
ONE_CLOCK = ("--core-clocks", "1200", "--repeats", "1")


def sweep(machine, *options, job=BRIEF):
    return machine.wattsmith("sweep", "-o", "sweep.csv", "--json", "result.json", *options, "--", *JOB, *job)


def start(machine, *options, job=BRIEF):
    return machine.start("-o", "sweep.csv", *options, job=job, name="sweep")


def rows(machine):
    path = machine.folder / "sweep.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def until_a_trial_is_steered(machine):
    eventually(lambda: rows(machine) and not machine.as_found and machine.gpu.pid in machine.pids())


def test_it_is_killed_resumes_and_then_has_nothing_to_do(machine):
    gpu = machine.fit(2, gpm=1)
    job = (*BRIEF, "--status=0")
    first = start(machine, "--settings", "2", job=job)
    until_a_trial_is_steered(machine)
    second = sweep(machine, "--workload", "other")
    first.kill()
    assert (second.returncode, "another sweep is writing" in second.stderr) == (125, True)
    eventually(lambda: machine.as_found)
    before = rows(machine)

    done = sweep(machine, "--settings", "2", job=job)
    assert done.returncode == 0, done.stderr
    assert "[4/4] as found" in done.stderr and "to go, about" in done.stderr and "are rough" in done.stderr
    assert "wattsmith recommend sweep.csv --max-slowdown 5" in done.stderr and not done.stdout
    found, lower, again, _ = every = rows(machine)
    assert every[: len(before)] == before and machine.as_found and not machine.gpus[1].attempts
    assert [(row["core_mhz"], row["repeat"]) for row in every] == [
        ("", "1"),
        (lower["core_mhz"], "1"),
        (lower["core_mhz"], "2"),
        ("", "2"),
    ]
    assert (found["achieved_core_mhz"], again["achieved_core_mhz"]) == ("1500", lower["core_mhz"])
    assert [found[key] for key in ("workload", "gpu", "source", "span")] == ["job", "Stand-in 0", "measured", "steps"]
    assert (found["counter_sm_active"], found["counter_tensor_active"]) == ("0.9", "")
    assert float(found["counter_dram_active"]) == pytest.approx(0.4, abs=0.05)
    assert float(found["power_w"]) == pytest.approx(280, rel=0.05)
    assert len({row["steps"] for row in every}) == 1  # the job stops by the clock, and still shows its slowdown
    assert "--status" not in (machine.folder / "sweep.csv").read_text()
    assert [len(point.repeats) for point in read_sweep(str(machine.folder / "sweep.csv")).workloads[0].points] == [2, 2]
    result = machine.result()
    assert (result["finished"], result["trials"], result["new_trials"]) == (True, 4, 4 - len(before))

    attempts, machine.env["WATTSMITH_READ_ONLY"] = gpu.attempts, "1"
    assert "nothing was run" in sweep(machine, "--settings", "2", job=job).stderr
    assert (rows(machine), gpu.attempts, machine.result()["settings"][0]["repeats"]) == (every, attempts, 2)
    assert "from another command" in sweep(machine).stderr
    assert "--span steps" in sweep(machine, "--span", "work", job=job).stderr
    gpu.model = machine.gpus[1].model = 1
    assert "measured on Stand-in 0" in sweep(machine, "--workload", "other").stderr

    page = machine.wattsmith("report", "result.json", "-o", "page.html")
    assert page.returncode == 0 and f"{lower['core_mhz']} MHz" in (machine.folder / "page.html").read_text()
    assert_survives_conversion(result, SweepResult)
    manual = manual_page("sweep").read_text()
    assert not [key for key in found if f"`{key}`" not in manual]
    options = {word.rstrip(",") for word in machine.wattsmith("sweep", "--help").stdout.split() if word[:2] == "--"}
    assert not [option for option in options - {"--", "--help"} if option not in manual]


def test_start_up_is_left_out_and_a_clock_that_is_ignored_is_suspect(machine):
    machine.fit(core_stuck=1)
    command = ["sh", "-c", 'sleep 1; exec "$@"', "sh", *JOB, "--seconds", "1.5", "--signal", "none"]
    done = machine.wattsmith("sweep", "-o", "sweep.csv", *ONE_CLOCK, "--", *command)
    assert done.returncode == 125 and "1200 MHz did not hold" in done.stderr and machine.as_found
    found, ignored = rows(machine)
    assert (found["span"], found["suspect"], ignored["suspect"], ignored["problem"]) == ("work", "0", "1", "core")
    assert float(found["time_s"]) < 2.4


def test_a_lock_leaves_only_the_limit_and_a_signal_records_no_trial(machine):
    machine.env["SLURM_GPU_FREQ"] = "high"
    gpu = machine.fit(limit_w=290)
    assert "--knobs core overrides" in sweep(machine, *ONE_CLOCK).stderr
    process = start(machine)
    until_a_trial_is_steered(machine)
    assert gpu.limit_w < 290 and not gpu.lock_max
    process.send_signal(signal.SIGTERM)  # the job catches it, and exits 0
    assert process.wait(TIMEOUT_S) == -signal.SIGTERM
    assert (len(rows(machine)), machine.as_found, gpu.highest_limit_w, gpu.resets) == (1, True, 290, 0)
    assert not machine.result()["finished"] and "The same command goes on" in machine.said()


@pytest.mark.parametrize("trouble", ["keeper", "limit"])
def test_a_trial_that_was_disturbed_is_not_recorded(machine, trouble):
    process = start(machine, *ONE_CLOCK)
    until_a_trial_is_steered(machine)
    if trouble == "keeper":
        os.kill(machine.keeper(), signal.SIGKILL)
    else:
        machine.gpu.limit_w = 150
    assert process.wait(TIMEOUT_S) == 125 and "Traceback" not in machine.said()
    assert (len(rows(machine)), machine.gpu.lock_max) == (1, 0)
    assert machine.gpu.limit_w == (300 if trouble == "keeper" else 150)


@pytest.mark.parametrize(
    ("traits", "job", "status", "words"),
    [
        ({"denied": 1}, BRIEF, 125, "SYS_ADMIN"),
        ({}, ("--seconds", "0.5"), 125, "the sensors need 1 s"),
        ({}, ("--seconds", "0.3", "--gpus", "0"), 125, "not seen at work"),
        ({}, ("--seconds", "0", "--status", "7"), 7, "exited with status 7"),
    ],
)
def test_a_warm_up_that_fails_leaves_nothing(machine, traits, job, status, words):
    gpu = machine.fit(**traits)
    done = sweep(machine, job=job)
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr
    assert not (machine.folder / "sweep.csv").exists() and not gpu.writes


@pytest.mark.parametrize(
    ("traits", "options", "words"),
    [
        ({"present": 0}, [], "no GPU to sweep"),
        ({"other_pid": 1}, [], "someone else"),
        ({"mig": 1}, [], "MIG"),
        ({}, ["--core-clocks", "2000"], "from 300 to 1500 MHz"),
        ({}, ["--core-clocks", "1,2 GHz"], "not a list"),
        ({}, ["--mem-clocks", "4000"], "no setting to try"),
        ({}, ["--power-limits", "200", "--knobs", "core"], "needs power among --knobs"),
        ({}, ["--grid", "--settings", "8"], "not allowed with"),
        ({}, ["--repeats", "0"], "from 1 to 100"),
        ({}, ["--workload", "a\nb"], "printable"),
        ({}, ["--json", "-"], "belongs to the job"),
        ({}, ["--json", "./sweep.csv"], "both name"),
        ({}, ["-o", "/dev/null"], "ordinary file"),
    ],
)
def test_what_cannot_work_is_refused_before_the_job_runs(machine, traits, options, words):
    machine.fit(**traits)
    done = sweep(machine, *options)
    assert (done.returncode, words in done.stderr, done.stderr.count("\n")) == (125, True, 1), done.stderr
    assert not any((machine.folder / name).exists() for name in ("finished", "sweep.csv"))


def test_without_rights_only_the_setting_as_found_is_measured(machine):
    assert machine.wattsmith("sweep", "-o", "sweep.csv", "--", "no-such-program").returncode == 127
    machine.env["WATTSMITH_READ_ONLY"] = "1"
    done = sweep(machine)
    assert (done.returncode, "WATTSMITH_READ_ONLY" in done.stderr, machine.gpu.pid) == (125, True, 0)
    assert sweep(machine, "--settings", "1", "--repeats", "1").returncode == 0
    assert ([row["achieved_core_mhz"] for row in rows(machine)], machine.gpu.attempts) == (["1500"], 0)


def test_a_trial_in_which_the_sweep_was_stopped_is_measured_again(machine):
    process = start(machine, "--settings", "1", "--repeats", "1")
    eventually(lambda: "A trial runs" in machine.said() and machine.gpu.pid in machine.pids())
    os.killpg(process.pid, signal.SIGSTOP)
    time.sleep(3.1)
    os.killpg(process.pid, signal.SIGCONT)
    assert process.wait(TIMEOUT_S) == 0, machine.said()
    (row,) = rows(machine)
    assert float(row["time_s"]) < 3 and "was paused" in machine.said()


WITHOUT_STEPS = """
import ctypes, sys, time
step = ctypes.CDLL("libnvidia-ml.so.1").standin_step
for part in sys.argv[1:]:
    time.sleep(float(part[4:])) if "wait" in part else [step(1, ctypes.c_double(0.05)) for _ in range(int(part))]"""


@pytest.mark.parametrize(
    ("parts", "time_s"),
    [("5 wait1.5 25", 1.6), ("8 wait0.6 8 wait0.6 8 wait0.6 8", 3.5)],
    ids=["start-up", "every epoch"],
)
def test_a_wait_counts_only_if_it_recurs(machine, parts, time_s):
    options = ["-o", "sweep.csv", "--settings", "1", "--repeats", "1", "--workload", "job"]
    done = machine.wattsmith("sweep", *options, "--", sys.executable, "-c", WITHOUT_STEPS, *parts.split())
    assert done.returncode == 0, done.stderr
    (row,) = rows(machine)
    assert float(row["time_s"]) == pytest.approx(time_s, abs=0.6)
    assert float(row["energy_j"]) == pytest.approx(1.6 * 280 + (time_s - 1.6) * 50, rel=0.25)


def test_a_job_without_steps_that_stops_by_the_clock_is_refused(machine):
    done = sweep(machine, "--settings", "2", "--repeats", "1", job=("--seconds", "3", "--signal", "none"))
    assert done.returncode == 125 and "seems to stop after a fixed time" in done.stderr and machine.as_found
    assert [row["core_mhz"] for row in rows(machine)] == [""]


def test_a_job_that_hardly_slows_is_not_taken_for_one_that_stops_by_the_clock(machine):
    options = ["-o", "sweep.csv", "--settings", "2", "--repeats", "1", "--max-slowdown", "1", "--workload", "job"]
    done = machine.wattsmith("sweep", *options, "--", sys.executable, "-c", WITHOUT_STEPS, "30")
    assert done.returncode == 0 and len(rows(machine)) == 2 and machine.as_found, done.stderr
    found_s, lowered_s = (float(row["time_s"]) for row in rows(machine))
    assert "with a run at 375 MHz" in done.stderr or lowered_s > 1.09 * found_s  # then noise has made it seem slower


FROM_A_FILE = """
import ctypes, wattsmith
step, (count, seconds) = ctypes.CDLL("libnvidia-ml.so.1").standin_step, open("work").read().split()
for _ in range(int(count)):
    step(1, ctypes.c_double(float(seconds)))
    {}"""


@pytest.mark.parametrize(("mark", "halved"), [("wattsmith.step()", "24 0.05"), ("", "12 0.1")], ids=["steps", "work"])
def test_a_sweep_is_not_resumed_once_the_jobs_work_has_changed(machine, mark, halved):
    def sweep_of(work, *options):
        (machine.folder / "work").write_text(work)
        command = ("--", sys.executable, "-c", FROM_A_FILE.format(mark))
        return machine.wattsmith("sweep", "-o", "sweep.csv", "--repeats", "1", *options, *command)

    assert sweep_of("24 0.1", "--settings", "1").returncode == 0
    before, done = rows(machine), sweep_of(halved, "--core-clocks", "900")
    assert done.returncode == 125 and "its work or the machine has changed" in done.stderr, done.stderr
    assert rows(machine) == before and machine.as_found


@pytest.mark.parametrize(
    ("stored", "checks", "other_card", "same"),
    [
        ([10], [10.2], False, True),
        ([10], [12, 10.2], False, True),
        ([10], [9.5, 9.5, 9.5], False, False),
        ([10], [9.5, 9.9, 9.3], False, True),
        ([10], [2, 8, 5], False, False),
        ([10], [11], True, True),
        ([10], [5, 5, 5], True, False),
    ],
)
def test_runs_may_differ_by_their_noise_but_no_more(stored, checks, other_card, same):
    stored, checks = ([SweepTrial(AS_FOUND, time_s, 200) for time_s in times_s] for times_s in (stored, checks))
    assert (same_work.difference(stored, checks, Span.COMMAND, other_card) is None) == same
