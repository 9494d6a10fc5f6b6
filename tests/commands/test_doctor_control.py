"""`doctor --test-control`, on the stand-in drivers."""

import pytest

from tests.standin.gpus import states


def controlled(machine):
    done = machine.wattsmith("doctor", "--test-control", "--json", "result.json")
    assert "Traceback" not in done.stderr
    return done.returncode, {check["subject"].partition(" ")[2][2:]: check for check in machine.result()["checks"]}


def test_it_tries_each_knob_on_a_free_gpu_and_leaves_it_as_found(machine):
    busy, free = machine.fit(2, two_memories=1, **states("sluggish")), machine.gpus[1]
    busy.other_pid = 1
    status, checks = controlled(machine)
    assert status == 0 and machine.as_found and not machine.journals and busy.attempts == 0 and free.writes
    for subject in ("reads", "counter", "core clock", "memory clock", "power limit", "restoring"):
        assert checks[subject]["state"] == "ok", checks[subject]
    core = checks["core clock"]["figures"]
    assert core["asked_mhz"] == 1125 and core["write_s"] >= 0.1 and core["switch_s"] >= 0.3
    assert checks["reads"]["figures"]["energy_s"] >= 0.02
    assert checks["counter"]["figures"]["counter_w"] == pytest.approx(280, rel=0.1)
    assert machine.result()["restored"] and machine.result()["system"]["nvidia_driver"] == "stand-in"


def test_it_says_what_does_not_hold(machine):
    machine.fit(core_stuck=1, counter_gain=0.5)
    status, checks = controlled(machine)
    assert status == 1 and machine.as_found
    found = {subject: checks[subject]["state"] for subject in ("counter", "core clock", "power limit", "restoring")}
    assert found == {"counter": "failed", "core clock": "failed", "power limit": "ok", "restoring": "ok"}


def test_it_leaves_a_gpu_that_is_in_use_alone(machine):
    gpu = machine.fit(**states("neighbour"))
    done = machine.wattsmith("doctor", "--test-control")
    assert done.returncode == 1 and "needs an unused GPU" in done.stdout and gpu.attempts == 0


def test_it_refuses_when_writes_are_forbidden(machine):
    machine.env["WATTSMITH_READ_ONLY"] = "1"
    done = machine.wattsmith("doctor", "--test-control")
    assert (done.returncode, done.stderr.count("\n"), machine.gpu.attempts, machine.gpu.steps) == (2, 1, 0, 0)
    assert "WATTSMITH_READ_ONLY" in done.stderr
