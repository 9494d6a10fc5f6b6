"""`tune` with real OpenCL kernels on the CPU."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from argparse import ArgumentParser
from contextlib import closing
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

import wattsmith
from tests.support.machine import FIXTURES, WATTSMITH, eventually, manual_page
from tests.support.tuned import SCALE, SPEC, needs_compilers, put, refusal, result_of
from wattsmith.cli import tune as command
from wattsmith.core.errors import BadInput, Busy
from wattsmith.core.outcome import Failure, KernelOutcome
from wattsmith.core.setting import Setting
from wattsmith.kernels.base import Language
from wattsmith.kernels.runner import KernelRunner
from wattsmith.store.trials import TrialJournal
from wattsmith.trials import testbed

pytestmark = needs_compilers

TUNE = ["tune", "spec.toml", "--device", "cpu"]
STORED = FIXTURES / "journal-1.jsonl"
FLAWED = SCALE.replace(
    "    for (",
    """#if WORK == 4
#error four is too many
#endif
    if (GROUP == 32 && WORK == 2) y[(long)n << 40] = 1;
    if (GROUP == 8 && WORK == 2) return;
    for (""",
)


def start(machine, *options):
    return subprocess.Popen(
        [*WATTSMITH, *TUNE, *options],
        cwd=machine.folder,
        env=machine.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def heard(process, part):
    lines = []
    while part not in "".join(lines):
        lines.append(process.stderr.readline())
        assert lines[-1], lines
    return lines


def test_flawed_variants_are_outcomes_and_the_best_is_one_that_works(machine):
    put(machine.folder, source=FLAWED)
    result = result_of(machine, *TUNE, "--objective", "gb/s", "--t4", "t4.json")
    failures = {tuple(one["config"].values()): one["failure"] for one in result["evaluated"]}
    assert failures == {(8, 1): None, (32, 1): None, (8, 2): "wrong", (32, 2): "crash", (8, 4): "compile"}
    assert all((one["value"] is None) == bool(one["reason"]) for one in result["evaluated"])
    best = result["best"]
    assert (
        best["value"]
        == max(one["value"] or 0 for one in result["evaluated"])
        == pytest.approx(8008e-9 / best["time_s"])
    )
    assert (best["energy_j"], list(best["metrics"]), result["verified"], machine.gpu.attempts) == (
        None,
        ["GB/s"],
        True,
        0,
    )

    replayed = result_of(machine, "tune", "--replay", "t4.json", "--objective", "GB/s")
    assert (replayed["best"]["config"], replayed["best"]["value"]) == (best["config"], best["value"])
    assert replayed["best"]["time_s"] == pytest.approx(best["time_s"]) and replayed["device"] == result["device"]


def test_when_nothing_works_the_compilers_message_is_shown(machine):
    put(machine.folder, SPEC.replace("[1, 2, 4]", "[1]"), SCALE.replace("void scale", "void other"))
    done = machine.wattsmith(*TUNE)
    assert done.returncode == 1 and "No configuration worked" in done.stdout and "no kernel scale" in done.stdout


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_run_that_is_killed_loses_no_trial_and_leaves_no_worker(machine, number):
    put(machine.folder)
    process = start(machine)
    reported = re.findall(r"\] (GROUP=\d+ WORK=\d+): (\S+) ms", "".join(heard(process, "[2/5]")))
    os.killpg(process.pid, number)
    shown, _ = process.communicate()
    assert process.returncode == -number and ("goes on from here" in shown) == (number == signal.SIGINT)
    eventually(lambda: not machine.pids())
    result = result_of(machine, *TUNE)
    again = [
        (f"GROUP={one['config']['GROUP']} WORK={one['config']['WORK']}", f"{one['value']:.4g}")
        for one in result["evaluated"]
    ]
    assert again[:2] == reported and len(again) == 5 and result["resumed_count"] >= 2


def test_a_hanging_kernel_dies_with_its_tuner(machine):
    put(
        machine.folder,
        source=SCALE.replace("    for (", "    while (((volatile __global float *)y)[0] == 0);\n    for ("),
    )
    process = start(machine)
    heard(process, "Trying")
    time.sleep(3)
    assert machine.pids(b"kernels.worker")
    process.kill()
    process.communicate()
    eventually(lambda: not machine.pids())


def test_trials_are_reused_only_for_the_same_source_headers_and_arguments(machine):
    def resumed(*options):
        return result_of(machine, *TUNE, "--strategy", "exhaustive", "--budget", "1", *options)["resumed_count"]

    header, source = machine.folder / "three.h", '#include "three.h"\n' + SCALE.replace("3 *", "THREE *")
    header.write_text("#define THREE 3")
    put(machine.folder, source=source)
    assert (resumed(), resumed("--objective", "GB/s"), resumed("--fresh")) == (0, 1, 0)
    put(machine.folder, SPEC.replace("[1, 2, 4]", "[1, 3]"), source)
    assert resumed() == 1
    put(machine.folder, SPEC.replace("[-1, 1]", "[-1, 2]"), source)
    assert resumed() == 0
    header.write_text("#define THREE 4")
    assert result_of(machine, *TUNE, "--strategy", "exhaustive", "--budget", "1", status=1)["best"] is None


def test_a_header_that_one_option_among_several_finds_is_not_missed(machine):
    (machine.folder / "inc").mkdir()
    (header := machine.folder / "inc" / "three.h").write_text("#define THREE 3")
    source = '#include "three.h"\n' + SCALE.replace("3 *", "THREE *")
    put(machine.folder, 'options = ["-cl-mad-enable -I inc"]\n' + SPEC, source)
    assert result_of(machine, *TUNE, "--budget", "1")["best"]
    header.write_text("#define THREE 4")
    assert result_of(machine, *TUNE, "--budget", "1", status=1)["evaluated"][0]["failure"] == "wrong"

    process = start(machine)
    heard(process, "[2/5]")
    header.write_text("#define THREE 3")
    assert "three.h has changed since tuning began" in process.communicate()[1] and process.returncode == 2


IN_PLACE = """
__kernel void scale(__global float *y, int n, __global const float *x) {
    if (get_global_id(0)) return;
    volatile int spent = 0;
    for (int left = WORK == 2 ? 1000000 : y[0] == 7 ? 0 : 10000000; left; left--) spent++;
    y[0] = 7;
}
"""


@pytest.mark.parametrize("contents", ["random = [-1, 1]", "value = 0"])
def test_a_kernel_that_works_in_place_is_timed_on_its_inputs_whatever_an_old_journal_says(machine, contents):
    """As with two sorts, the slower variant has nothing to do on its own output."""
    spec = SPEC.replace('[reference]\nname = "plain"\nglobal_size = "N"', "").replace("output = true", contents)
    put(machine.folder, spec.replace("[8, 32]", "[8]").replace("[1, 2, 4]", "[1, 2]"), IN_PLACE)
    first = result_of(machine, *TUNE, "--journal", "journal")
    head, *trials = map(json.loads, (machine.folder / "journal").read_text().splitlines())
    for trial in trials:
        del trial["inputs_restored"]
        trial["outcome"]["time_s"] = 1e-6 * trial["config"]["WORK"]
    (machine.folder / "journal").write_text("".join(json.dumps(line) + "\n" for line in (head, *trials)))
    again = result_of(machine, *TUNE, "--journal", "journal")
    assert first["best"]["config"]["WORK"] == again["best"]["config"]["WORK"] == 2
    assert again["resumed_count"] == 0 and "measured again" in again["notes"][-1]


def test_a_journal_cut_at_any_byte_keeps_every_whole_trial(tmp_path):
    outcomes = [
        KernelOutcome(0.5, 2.0, 4.0, [0.5, 0.6], achieved=Setting(900)),
        KernelOutcome(failure=Failure.HANG, reason="é\n"),
    ]
    path = tmp_path / "journal"

    def opened():
        return TrialJournal(path, "problem", lambda _: None)

    journal = opened()
    for at, outcome in enumerate(outcomes):
        journal.add(str(at), {"x": at}, outcome)
    with pytest.raises(Busy):
        opened()
    journal.close()
    whole = path.read_bytes()
    for length in range(0, len(whole) + 1, 3):
        path.write_bytes(whole[:length])
        journal = opened()
        journal.add("later", {}, outcomes[0])
        journal.close()
        journal, kept = opened(), max(whole[: length + 1].count(b"\n") - 1, 0)
        assert [journal.get(str(at)) and journal.get(str(at)).reason for at in range(kept)] == [None, "é\n"][:kept]
        assert all(journal.get(name) for name in ("later", *map(str, range(kept))))
        journal.close()


@pytest.mark.parametrize("time_s", ["null", "-1", "NaN", "1e30", "true", '"1"', "[]"])
def test_a_trial_with_an_impossible_time_counts_as_damaged(tmp_path, time_s):
    (tmp_path / "journal").write_text(STORED.read_text().replace('"time_s": 0.002', f'"time_s": {time_s}'))
    journal = TrialJournal(tmp_path / "journal", "kept", lambda _: None)
    assert (journal.get("works"), journal.damaged, list(journal.outcomes)) == (None, 1, ["fails"])


def test_a_journal_of_format_1_opens_whole(tmp_path):
    (tmp_path / "journal").write_bytes(STORED.read_bytes())
    journal = TrialJournal(tmp_path / "journal", "kept", lambda _: None)
    assert journal.get("works") == KernelOutcome(0.002, 0.3, 150.0, [0.002, 0.0021], 1.5, Setting(900, 5000, 300.0), 61)
    assert journal.get("fails") == KernelOutcome(failure=Failure.COMPILE, reason="error", times_s=[])
    assert (journal.get("forgotten"), journal.foreign, journal.damaged) == (None, 1, 0)


@pytest.mark.parametrize(
    ("text", "cause"), [("my notes", "not a tuning journal"), ('{"format": 2, "kind": "tuning journal"}\n', "Upgrade")]
)
def test_another_file_is_not_taken_for_a_journal(tmp_path, text, cause):
    (tmp_path / "file").write_text(text)
    with pytest.raises(BadInput, match=cause):
        TrialJournal(tmp_path / "file", "problem", lambda _: None)
    assert (tmp_path / "file").read_text() == text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--objective energy", "cannot be measured: there is no RAPL"),
        ("--objective GB/J", "Its time can still be tuned"),
        ("--core-clocks 900", "no clock or power limit can be set"),
        ("--objective speed", "Choose among time, energy, edp, ed2p, power, front, GB/s, GB/J"),
        ("--maximize", "always minimised"),
        ("--compare approaches", "only one setting"),
        ("--as-found --knobs core", "Leave one out"),
        ("--json scale.cl", "would be lost"),
        ("--t4 spec.toml", "would be lost"),
        ("--journal a --json a", "both name"),
        ("--budget 0", "not a whole number from 1"),
        ("--replay cache.json", "either a SPEC"),
    ],
)
def test_what_cannot_be_done_says_why(machine, options, cause):
    put(machine.folder)
    assert cause in refusal(machine, *TUNE, *options.split())
    assert (machine.folder / "scale.cl").read_text() == SCALE


def test_a_cpus_energy_comes_from_rapl(machine):
    zone = machine.folder / "powercap" / "intel-rapl:0"
    zone.mkdir(parents=True)
    for name, text in {"name": "package-0", "max_energy_range_uj": str(10**12), "energy_uj": "1"}.items():
        (zone / name).write_text(text)
    done, began = threading.Event(), time.monotonic()

    def burn():
        while not done.wait(0.005):
            (zone / "next").write_text(str(int((time.monotonic() - began) * 40e6)))
            (zone / "next").replace(zone / "energy_uj")

    put(machine.folder)
    threading.Thread(target=burn).start()
    try:
        best = result_of(machine, *TUNE, "--objective", "GB/J", "--budget", "1")["best"]
    finally:
        done.set()
    assert best["power_w"] == pytest.approx(40, rel=0.3) and best["value"] == pytest.approx(8008e-9 / best["energy_j"])


def test_from_python(machine):
    (machine.folder / "script.py").write_text(f"""
import json, numpy as np, wattsmith
print("started once")
x = np.arange(1001, dtype=np.float32)
y = np.zeros_like(x)
result = wattsmith.tune(
    {FLAWED!r}, "scale", [y, 1001, x], {{"GROUP": np.array([8]), "WORK": range(1, 4)}}, global_size="1001 / WORK",
    local_size=["GROUP"], answer=[3 * x, None, None], constraints="WORK < 3", device="cpu", budget=np.int64(5),
)
print(json.dumps([result, bool(y.any())]))
""")
    done = machine.run(sys.executable, "script.py")
    first, line = done.stdout.splitlines()
    result, changed = json.loads(line)
    assert (first, changed, result["best"]["config"]) == ("started once", False, {"GROUP": 8, "WORK": 1})
    assert len(result["evaluated"]) == 2 and "failed (wrong): argument 1 is 0.0 at [1]" in done.stderr


def test_the_manuals_python_example_runs(machine):
    (code,) = re.findall(r"```python\n(.*?)```", manual_page("tune").read_text(), re.DOTALL)
    done = machine.run(sys.executable, "-c", code)
    assert done.returncode == 0 and "GROUP" in done.stdout and "failed" not in done.stderr, done.stderr


def call(source=SCALE, **options):
    x = np.zeros(8, np.float32)
    return wattsmith.tune(source, "scale", [x, 8, x], {"WORK": [1]}, global_size=8, device="cpu", quiet=True, **options)


def test_a_setting_that_failed_is_tried_again(tmp_path, monkeypatch):
    outcomes = [KernelOutcome(0.5), KernelOutcome(failure=Failure.SETTING, reason="it did not hold")]
    monkeypatch.setattr(testbed.Testbed, "measure", lambda *_: outcomes.pop())
    first, second = (call(journal=tmp_path / "journal", answer=[np.zeros(8), None, None]) for _ in range(2))
    assert first["best"] is None and second["best"]["time_s"] == 0.5


def test_a_default_timeout_of_sockets_leaves_the_workers_connection_blocking(request, tmp_path):
    request.addfinalizer(partial(socket.setdefaulttimeout, None))
    socket.setdefaulttimeout(30)
    with closing(KernelRunner(Language.OPENCL, "cpu", tmp_path, 60)) as runner:
        runner.load({"y": np.ones(4)}, {}, None)
        assert os.get_blocking(runner._current._connection.fileno())


def test_a_kernel_that_reads_an_answer_which_it_need_not_change_gets_a_note():
    result = call(SCALE.replace("y[at] = 3", "y[at] += 3"), answer=[np.zeros(8), None, None])
    assert result["best"] and "a variant that does nothing passes" in result["notes"][0]
    assert not result["verified"]


def test_a_kernel_is_not_verified_by_a_check_that_its_inputs_pass():
    result = call(verify=lambda _, given: not given[0].any())
    assert result["best"] and not result["verified"] and "does nothing passes" in result["notes"][0]


@pytest.mark.parametrize("verify", [None, lambda answer, given: np.allclose(answer[0], given[0])])
def test_a_variant_does_not_pass_on_an_output_that_was_given_its_answer(verify):
    x = np.arange(8, dtype=np.float32)
    arguments, options = (
        [np.float32(3.000001) * x, 8, x],
        {"device": "cpu", "quiet": True, "strategy": "exhaustive", "repeats": 2},
    )
    result = wattsmith.tune(
        SCALE, "scale", arguments, {"WORK": [1, 2]}, global_size=4, answer=[3 * x, None, x], verify=verify, **options
    )
    assert [one["failure"] for one in result["evaluated"]] == ["wrong", None]


@pytest.mark.parametrize("options", [{"source": None}, {"source": b"scale.cl"}, {"journal": True}])
def test_a_path_of_another_type_is_bad_input(options):
    with pytest.raises(ValueError, match="text or a path"):
        call(**options)


def test_a_fresh_search_that_is_stopped_says_how_to_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(testbed.Testbed, "measure", Mock(side_effect=KeyboardInterrupt))
    command.add_options(parser := ArgumentParser())
    parser.set_defaults(json=None)
    spec = put(tmp_path, SPEC.replace('[reference]\nname = "plain"\nglobal_size = "N"', ""))
    _, lines = command.perform(parser.parse_args([spec, "--device=cpu", "--fresh", f"--journal={tmp_path}/journal"]))
    assert "Leave out --fresh" in lines[-1]
