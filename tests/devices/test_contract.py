"""What every GPU that can be steered must do, whoever made it: its sensors, and its knobs through the keeper."""

import textwrap

import pytest

from tests.standin.amdgpu import RADEON
from tests.support.machine import ROOT, eventually

PRELUDE = """
import ctypes, json, os, sys, time
from wattsmith.core.errors import WattsmithError
from wattsmith.core.setting import Setting
from wattsmith.devices.discover import discover
from wattsmith.keeper.client import connect_keeper
sys.path.append({standin!r})
(gpu,) = discover().gpus
def work(steps=2):
    for _ in range(steps):
        if gpu.identity.vendor == "amd":
            __import__("amdgpu").step(1, 0.05)
        else:
            ctypes.CDLL("libnvidia-ml.so.1").standin_step(1, ctypes.c_double(0.05))
def look():
    for _ in range(50):  # a loaded machine may let it fall idle
        work(1)
        watts, now = gpu.power_w(), gpu.activity()
        if now.utilisation > 0.5 and watts > 60:
            return now.core_mhz, watts
def outcome(action):
    try:
        action()
    except WattsmithError as error:
        return type(error).__name__
def lease():
    keeper = connect_keeper(False)
    return keeper, keeper.lease(gpu.identity.id)
"""


@pytest.fixture(params=["nvml", "instinct", "radeon"])
def card(request, machine):
    if request.param != "nvml":
        machine.fit_amd({"model": RADEON} if request.param == "radeon" else {})
    return request.param


def check(machine, code):
    prelude = PRELUDE.format(standin=str(ROOT / "tests" / "standin"))
    return machine.python(f"{prelude}{textwrap.dedent(code)}\nprint('null')")


def test_sensors(machine, card):
    check(
        machine,
        f"""
        identity = gpu.identity
        assert identity == discover().gpus[0].identity and identity.kind == "gpu" and identity.name and identity.covers
        assert identity.vendor == {"nvidia" if card == "nvml" else "amd"!r}
        began_s, began_j = time.monotonic(), gpu.counter_j()
        assert gpu.activity().idle and gpu.power_w() == 50 and not gpu.status().pids
        assert (began_j is None) == {card == "radeon"}
        if began_j:
            time.sleep(0.3)
            assert 15 < (gpu.counter_j() - began_j) / (time.monotonic() - began_s) < 75, "joules"
        mhz, watts = look()
        assert mhz == 1500 and 200 < watts <= 300 and 0 < gpu.activity().mem_mhz < 10000
        status = gpu.status()
        assert (status.pids, status.power_limit_w, status.split) == ({{os.getpid()}}, 300, None)
        assert gpu.temperature_c() is None or 20 < gpu.temperature_c() < 110
        assert gpu.counters() is None and gpu.profile() is None and gpu.history()""",
    )
    assert machine.gpu.attempts == 0


def test_knobs_take_hold_stay_within_what_was_found_and_are_put_back(machine, card):
    check(
        machine,
        """
        keeper, supported = lease()
        assert supported == gpu.supported() and supported.power_limit_w == (300, 100) and supported.core_mhz[0] == 1500
        assert list(supported.core_mhz) == sorted(set(supported.core_mhz), reverse=True)
        assert outcome(lambda: connect_keeper(False).lease(gpu.identity.id)) == "Busy"
        for bad in (Setting(1575), Setting(901), Setting(power_limit_w=301), Setting(power_limit_w=99)):
            assert outcome(lambda: keeper.apply(bad)) == "BadInput"
        top_mhz, top_w = look()
        for mhz in (900, supported.core_mhz[-1], 1200):
            keeper.apply(Setting(mhz))
        low_mhz, low_w = look()
        assert low_mhz == 1200 and low_w < top_w
        keeper.apply(Setting(power_limit_w=200))
        assert look()[0] < top_mhz and gpu.status().power_limit_w == 200
        keeper.apply(Setting())
        assert look()[0] == top_mhz
        keeper.apply(Setting(900, None, 150.5))
        assert [one.state for one in keeper.release()] == ["restored"] and look()[0] == top_mhz
        keeper, _ = lease()
        keeper.apply(Setting(900, None, 200))
        os.write(1, b"0")
        os._exit(0)  # as a killed client does""",
    )
    eventually(lambda: machine.as_found and not machine.journals)


def test_somebody_elses_limit_stands_and_the_guard_stops_every_write(machine, card):
    code = """
        from wattsmith.devices.base import Control
        from wattsmith.devices.access import open_knobs
        keeper, _ = lease()
        keeper.apply(Setting(900, None, 200))
        knobs = open_knobs(gpu.identity.id)
        knobs.write(Control.POWER_LIMIT, (180_000,))
        assert outcome(lambda: keeper.apply(Setting(900, None, 250))) == "Busy"
        keeper.release()
        assert gpu.status().power_limit_w == 180
        knobs.write(Control.POWER_LIMIT, (300_000,))
        os.environ["WATTSMITH_READ_ONLY"] = "1"
        values = (None, (1,), (2,), (900,), (5000, 900), (200_000,))
        outcomes = {outcome(lambda: knobs.write(control, value)) for control in Control for value in values}
        assert outcomes == {"Denied"}"""
    check(machine, code)
    assert machine.as_found and not machine.journals
