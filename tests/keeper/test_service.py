"""The keeper's service as its users and its administrator meet it, with real user ids and the system's Python."""

import json
import re
import signal
import socket
from pathlib import Path

import pytest

from tests.keeper.test_keeper import PRELUDE, write_journal
from tests.standin.amdgpu import MI250, gpu_id
from tests.support import served
from tests.support.machine import TIMEOUT_S, eventually, manual_page
from tests.support.served import ALICE, BOB, DEVICES, GPU, PYTHON, STAFF, acting_as, rights

installed, node = served.installed, served.node
LOCKED = {"core_lock": {"found": None, "written": [[900]]}}


def test_a_user_saves_energy_and_a_second_can_neither_change_nor_reset_the_gpu(node):
    began_s = node.gpu.settled_at
    own = (
        PRELUDE + "import pynvml as n; n.nvmlInit(); n.nvmlDeviceResetGpuLockedClocks(n.nvmlDeviceGetHandleByIndex(0))"
    )
    assert "NoPermission" in node.run(PYTHON, "-c", own, **rights(ALICE)).stderr
    node.serve("--min-core-clock", "1000")
    node.start_as(ALICE, "--max-slowdown", "20")
    node.until_steered()

    assert node.call(BOB).lease(GPU, node.files[0])["message"] == "another user is using it"
    assert node.call(BOB).ask({"do": "recover", "gpus": [GPU]}, node.files[0])["error"] == "Busy"
    assert (node.call(BOB).apply(1005), node.call(BOB).ask({"do": "release"})) == ({}, {"gpus": []})
    assert "restored" not in node.command(BOB, "restore").stdout
    assert "only measured" in node.command(BOB, "run", "--setting", "1005", "--", "sleep", "1").stderr

    eventually(lambda: node.gpu.work_s > 12)
    result = node.finish()
    assert (result["steered"], result["restored"], node.as_found, node.journals) == (True, True, True, [])
    above_idle_j = node.gpu.energy_j - 50 * (node.gpu.settled_at - began_s)
    assert result["saved_pct"] > 0 and above_idle_j / node.gpu.work_s < 220  # as found, 230
    changes = re.findall(rf"uid (\d+) pid \d+: {GPU}: core lock (?:lifted|set to (\d+) MHz)", node.log())
    assert len(changes) == node.gpu.writes and {uid for uid, _ in changes} == {str(ALICE)}
    assert min(int(mhz) for _, mhz in changes if mhz) >= 1000


def test_a_user_sweeps_within_the_bounds(node):
    node.serve("--knobs", "power", "--min-power-limit", "220", "--socket", "elsewhere/socket")
    node.env["WATTSMITH_KEEPER"] = str(node.folder / "elsewhere/socket")
    options = ["-o", "sweep.csv", "--settings", "2", "--repeats", "1", "--json", "result.json"]
    done = node.command(ALICE, "sweep", *options, "--", *node.job, "--seconds", "1.5")
    assert (done.returncode, node.result()["restored"], node.as_found) == (0, True, True), done.stderr
    assert min(map(float, re.findall(r"set to ([\d.]+) W", node.log()))) >= 220
    assert "core lock" not in node.log()


def test_root_needs_no_descriptor_and_may_steer_a_users_job_within_the_bounds(node):
    node.serve("--min-core-clock", "800")
    node.files[0].unlink()
    node.gpu.other_pid = node.idler(ALICE)
    code = """
keeper = connect_keeper(False)
lowest = keeper.lease(GPU).core_mhz[-1]
print(json.dumps([lowest, outcome(lambda: keeper.apply(Setting(795))), outcome(lambda: keeper.apply(Setting(810)))]))"""
    assert node.python(PRELUDE + code) == [810, "BadInput", None]
    eventually(lambda: node.as_found)
    assert re.search(r"uid 0 pid \d+: \S+ core lock set to 810 MHz", node.log())
    assert node.python(PRELUDE + "print(connect_keeper(True).lease(GPU).core_mhz[-1])") == 300  # a keeper of its own


def test_root_in_a_container_is_a_user_like_any_other(node):
    contained = ["unshare", "--pid", "--fork"]
    if node.run(*contained, "true").returncode:
        pytest.skip("no PID namespace can be made here")
    node.serve()
    node.env["WATTSMITH_SYSFS"] = str(node.folder / "container/sys")  # with no device files beside it
    code = PRELUDE + "print(outcome(lambda: connect_keeper(False).lease(GPU)))"
    assert node.run(*contained, PYTHON, "-c", code).stdout == "Denied\n"


def test_an_amd_card_takes_the_render_node_of_each_die(node):
    node.fit_amd({"model": MI250}, {"model": MI250, "second": True})
    files = [node.device_file(f"dri/renderD{128 + index}", DEVICES[index]) for index in range(2)]
    node.serve()
    assert node.call(ALICE).lease(gpu_id(0), files[0])["error"] == "Denied"
    code = f"keeper = connect_keeper(False); keeper.lease({gpu_id(0)!r}); keeper.apply(Setting(power_limit_w=200))"
    assert node.run(PYTHON, "-c", PRELUDE + code, **rights(ALICE)).stderr == ""
    eventually(lambda: node.gpu.commands == ["200000000", "300000000"])
    node.driver.open_queue(node.idler(BOB), node.gpus[1])
    assert node.call(ALICE).lease(gpu_id(0), *files)["message"] == "another user is using it"


def until_held(node):
    node.serve()
    node.start_as(ALICE, "--setting", "900")
    node.until_steered()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_service_that_ends_restores_and_says_so_and_the_job_goes_on(node, number):
    until_held(node)
    node.service.send_signal(number)
    assert node.service.wait(TIMEOUT_S) == (0 if number == signal.SIGTERM else -number)
    eventually(lambda: node.as_found and not node.forks())
    assert node.socket.exists() == (number == signal.SIGKILL)
    assert (node.finish()["restored"], node.journals) == (True, [])


def test_a_service_that_was_killed_whole_restores_on_its_restart(node):
    until_held(node)
    node.kill_service()
    assert not node.as_found
    node.serve()
    eventually(lambda: node.as_found and "Steering has stopped" in node.said())
    assert (node.finish()["restored"], node.journals) == (True, [])
    assert f"left by a keeper that ended: {GPU}: core lock lifted" in node.log()


def test_with_the_service_gone_for_good_the_result_says_not_restored(node):
    until_held(node)
    node.kill_service()
    assert (node.finish()["restored"], node.as_found) == (False, False)
    assert "NOT restored: the service has gone" in node.said()
    assert (node.command(0, "restore").returncode, node.as_found) == (0, True)


def test_a_user_restores_only_a_gpu_that_is_theirs(node):
    node.serve()
    node.give(node.files[1], BOB)
    for index, gpu in enumerate(node.gpus):
        gpu.lock_max = 900
        write_journal(node, LOCKED, gpu=index)
    gpus = json.loads(node.command(ALICE, "restore", "--json", "-").stdout)["gpus"]
    assert ([gpu["state"] for gpu in gpus], [gpu.lock_max for gpu in node.gpus]) == (
        ["restored", "not_visible"],
        [0, 900],
    )


def test_doctor_says_whether_a_service_answers_and_what_it_allows(node):
    assert f"needs root; no service answers at {node.socket}" in node.rights_row(ALICE)
    node.serve("--group", str(STAFF), "--knobs", "power,core", "--min-core-clock", "900")
    node.env["WATTSMITH_KEEPER"] = str(node.folder / "nothing")  # the default path comes next
    allows = "answers, and allows a core clock from 900 MHz, any power limit"
    assert node.rights_row(ALICE, [STAFF]) == f"ok: the service at {node.socket} {allows}"
    del node.env["WATTSMITH_KEEPER"]
    assert "is closed to this user" in node.rights_row(BOB)


def listening_as(uid, path):
    listener = socket.socket(socket.AF_UNIX)
    with acting_as(uid):
        listener.bind(str(path))
        listener.listen()
    path.chmod(0o666)
    listener.setblocking(False)
    return listener


def test_a_service_that_is_not_roots_is_sent_nothing(node):
    node.env["WATTSMITH_KEEPER"] = str(path := node.folder / "bobs")
    with listening_as(BOB, path) as listener:
        done = node.command(ALICE, "run", "--", "true")
        assert (done.returncode, "is not root's" in done.stderr) == (0, True)
        with listener.accept()[0] as connection:
            assert connection.recv(1) == b""
        assert "no socket of this service's" in node.command(0, "keeper", "--socket", path).stderr


def test_a_service_with_a_full_queue_is_still_found(node):
    with listening_as(0, node.socket) as listener:
        listener.listen(0)
        node.call(BOB)
        done = node.run(PYTHON, "-c", PRELUDE + "print(outcome(lambda: connect_keeper(False)))", **rights(ALICE))
    assert done.stdout == "None\n"


def test_under_the_guard_no_service_starts_or_is_contacted(node):
    node.env |= {"WATTSMITH_KEEPER": str(node.folder / "roots"), "WATTSMITH_READ_ONLY": "1"}
    write_journal(node, LOCKED)
    with listening_as(0, node.folder / "roots") as listener:
        for command in ("run -- true", "doctor", "restore", "keeper"):
            done = node.command(0, *command.split())
            assert "WATTSMITH_READ_ONLY" in done.stdout + done.stderr
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert (done.returncode, node.socket.exists(), node.gpu.attempts) == (2, False, 0)


def test_the_service_refuses_to_start_with_a_cause(node):
    node.serve("--json", "result.json")
    (node.folder / "notes").write_text("mine")
    for uid, options, said in (
        (0, [], "already"),
        (0, ["--socket", "notes"], "no socket of this service's"),
        (0, ["--socket", "x" * 200], "too long"),
        (0, ["--group", "no such group"], "there is no group"),
        (ALICE, [], "needs root"),
    ):
        done = node.command(uid, "keeper", *options)
        assert (done.returncode, said in done.stderr, done.stderr.count("\n")) == (2, True, 1), done.stderr
    assert (node.folder / "notes").read_text() == "mine" and "allows" in node.call(ALICE).ask({"do": "about"})
    assert "numpy" not in Path(f"/proc/{node.service.pid}/maps").read_text()

    node.service.terminate()
    assert node.service.wait(TIMEOUT_S) == 0
    options = set(re.findall(r"--[a-z-]+", node.command(0, "keeper", "--help").stdout)) - {"--help"}
    names = options | set(node.result()) - {"format", "kind", "wattsmith"}
    assert names <= set(re.findall(r"`([\w-]+)", manual_page("service").read_text()))
