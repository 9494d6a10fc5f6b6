"""The keeper, through its client and the real binding."""

import json
import os
import sys
import textwrap
from pathlib import Path

import pytest

from tests.standin.gpus import uuid
from tests.support.machine import JOB

BOOT = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
PRELUDE = f"""
import json, os
from wattsmith.core.errors import WattsmithError
from wattsmith.core.setting import Setting
from wattsmith.keeper.client import connect_keeper
GPU = {uuid(0)!r}
def outcome(action):
    try:
        action()
    except WattsmithError as error:
        return type(error).__name__
"""


def ask(machine, code):
    return machine.python(PRELUDE + textwrap.dedent(code))


def write_journal(machine, changes, boot=BOOT, gpu=0, **more):
    machine.run_dir.mkdir(exist_ok=True)
    path = machine.run_dir / f"{uuid(gpu)}.{boot}.json"
    path.write_text(changes if isinstance(changes, str) else json.dumps({"format": 1, "changes": changes} | more))
    return path


def test_nothing_goes_above_what_was_found_or_off_the_scale(machine):
    machine.fit(limit_w=250, app_core=1200)
    refusals = ask(
        machine,
        """
        keeper = connect_keeper(False)
        keeper.lease(GPU)
        bad = [Setting(1350), Setting(1001), Setting(-15), Setting(mem_mhz=9000), Setting("900"), Setting(900.0)]
        bad += [Setting(power_limit_w=watts) for watts in (251, 99, float("nan"))]
        print(json.dumps([outcome(lambda: keeper.apply(setting)) for setting in bad]))""",
    )
    assert refusals == ["BadInput"] * 9
    assert machine.gpu.attempts == 0


def test_a_gpu_id_cannot_name_a_path(machine):
    code = 'print(json.dumps([outcome(lambda: connect_keeper(False).lease(g)) for g in ("GPU-0/../../x", "GPU-7")]))'
    assert ask(machine, code) == ["BadInput", "Unavailable"]
    assert not list(machine.folder.rglob("*.lock"))


def test_one_control_that_will_not_restore_does_not_hold_up_the_others(machine):
    gpu = machine.fit(two_memories=1, reset_fails=1)
    states = ask(
        machine,
        """
        keeper = connect_keeper(False)
        keeper.lease(GPU)
        keeper.apply(Setting(900, 4000, 200))
        print(json.dumps([vars(gpu) for gpu in keeper.release()]))""",
    )
    assert (states[0]["state"], "core lock" in states[0]["detail"]) == ("failed", True)
    assert (gpu.lock_max, gpu.memory_lock, gpu.limit_w) == (900, 0, 300)
    assert list(json.loads(machine.journals[0].read_text())["changes"]) == ["core_lock"]


def test_nothing_is_written_that_cannot_be_journalled(machine):
    code = """
        keeper = connect_keeper(False)
        keeper.lease(GPU)
        os.rename("run", "elsewhere")
        print(json.dumps(outcome(lambda: keeper.apply(Setting(900)))))"""
    assert ask(machine, code) == "Denied"
    assert machine.gpu.attempts == 0


@pytest.mark.parametrize("value", ["1", "true", "YES", " 1 "])
def test_the_guard_stops_every_kind_of_write_at_the_device(machine, value):
    machine.env["WATTSMITH_READ_ONLY"] = value
    code = """
        from wattsmith.devices import nvml
        from wattsmith.devices.base import Control
        from wattsmith.devices.nvml_knobs import NvmlKnobs
        nvml.start()
        knobs = NvmlKnobs(GPU)
        values = (None, (900,), (5000, 900), (5000, 1500), (200000,))
        outcomes = {outcome(lambda: knobs.write(control, value)) for control in Control for value in values}
        print(json.dumps([*outcomes, outcome(lambda: connect_keeper(True))]))"""
    assert ask(machine, code) == ["Denied", "Denied"]
    assert machine.gpu.attempts == 0


def test_a_journal_of_format_1_is_replayed(machine):
    machine.fit(two_memories=1)
    gpu = machine.gpu
    gpu.lock_min, gpu.lock_max, gpu.memory_lock, gpu.app_core, gpu.limit_w = 300, 900, 4000, 1200, 210
    changes = {
        "core_lock": {"found": None, "written": [[900]]},
        "memory_lock": {"found": None, "written": [[4000]]},
        "application_clocks": {"found": [5000, 1500], "written": [[5000, 1500], [5000, 1200]]},
        "power_limit": {"found": [300000], "written": [[210000], [200000]]},
    }
    write_journal(machine, changes)
    done = machine.wattsmith("restore", "--json", "-")
    assert json.loads(done.stdout)["gpus"] == [{"id": uuid(0), "state": "restored", "note": None}]
    assert machine.as_found


def test_a_limit_set_since_the_crash_is_not_overwritten(machine):
    machine.fit(limit_w=150)
    write_journal(machine, {"power_limit": {"found": [300000], "written": [[200000]]}})
    assert machine.wattsmith("restore").returncode == 0
    assert (machine.gpu.limit_w, machine.journals) == (150, [])


def test_a_journal_from_an_earlier_boot_is_not_replayed(machine):
    write_journal(machine, {"core_lock": {"found": None, "written": [[900]]}}, boot="0000")
    assert machine.wattsmith("restore").stdout == "Nothing to restore.\n"
    assert machine.gpu.attempts == 0


def test_the_journal_of_a_gpu_out_of_sight_is_kept(machine):
    path = write_journal(machine, {"core_lock": {"found": None, "written": [[900]]}}, gpu=5)
    assert "cannot be seen" in machine.wattsmith("restore").stdout
    assert path.exists()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "damaged"),
        ("[]", "damaged"),
        ({"power_limit": {"found": ["x"], "written": []}}, "damaged"),
        ({"fan": {"found": None, "written": [[1]]}}, "damaged"),
        ('{"format": 2}', "newer"),
    ],
)
def test_a_journal_that_cannot_be_read_is_named_and_kept(machine, content, said):
    path = write_journal(machine, content)
    done = machine.wattsmith("restore")
    assert (done.returncode, said in done.stdout, str(path) in done.stdout) == (1, True, True)
    assert (path.exists(), machine.gpu.attempts) == (True, 0)


def test_the_keeper_imports_nothing_heavy_and_nothing_of_the_users(machine):
    for name in ("pynvml", "json", "sitecustomize"):
        (machine.folder / "planted").mkdir(exist_ok=True)
        (machine.folder / "planted" / f"{name}.py").write_text("open('/dev/full', 'w').close(); raise SystemExit(9)")
    code = """
        import pynvml
        os.chdir("planted")
        os.environ["PYTHONPATH"] = os.getcwd()
        print(json.dumps(connect_keeper(False).lease(GPU).core_mhz[0]))"""
    assert ask(machine, code) == 1500
    assert machine.python("import sys, wattsmith.keeper.server; print(int('numpy' in sys.modules))") == 0


def as_a_user(machine, *options, sudo):
    """Run as if without root, with a stand-in for sudo that leaves a record."""
    script = machine.folder / "sudo"
    script.write_text(f'#!/bin/sh\necho "$@" >> sudo.log\n{sudo}\n')
    script.chmod(0o755)
    machine.env["PATH"] = f"{machine.folder}{os.pathsep}{machine.env['PATH']}"
    code = f"""
import os, sys, wattsmith.cli.main as cli, wattsmith.keeper.client as client, types
real = os.geteuid()
answers = iter([1000])
client.os = types.SimpleNamespace(urandom=os.urandom, geteuid=lambda: next(answers, real))
client.has_rights = lambda: False
sys.argv[1:] = ["run", *{options}, "--", *{JOB}, "--seconds", "5"]
cli.main()"""
    return machine.run(sys.executable, "-c", code)


def test_sudo_starts_the_keeper_and_nothing_else(machine):
    done = as_a_user(machine, "--sudo", sudo='shift; exec "$@"')
    assert done.returncode == 0
    (line,) = (machine.folder / "sudo.log").read_text().splitlines()
    assert ("wattsmith.keeper" in line, "job.py" in line) == (True, False)
    assert machine.gpu.writes
    assert machine.as_found


def test_when_sudo_refuses_the_job_still_runs(machine):
    done = as_a_user(machine, "--sudo", sudo="echo 'sudo: a password is required' >&2; exit 1")
    assert (done.returncode, "a password is required" in done.stderr) == (0, True)
    assert (machine.folder / "finished").exists()


@pytest.mark.parametrize(("options", "guard", "said"), [([], "", "Add --sudo"), (["--sudo"], "1", "READ_ONLY")])
def test_sudo_is_never_called_unasked_or_under_the_guard(machine, options, guard, said):
    machine.env["WATTSMITH_READ_ONLY"] = guard
    done = as_a_user(machine, *options, sudo='shift; exec "$@"')
    assert (done.returncode, done.stderr.count(said)) == (0, 1)
    assert not (machine.folder / "sudo.log").exists()
    assert machine.gpu.attempts == 0
