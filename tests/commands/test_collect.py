"""`model collect` on the stand-in GPU."""

import csv
import re
import subprocess

import pytest

from tests.commands.test_bench import with_programs
from tests.report.test_report import assert_survives_conversion, refusals_to_draw
from tests.support.machine import WATTSMITH, Machine, eventually, manual_page
from tests.support.tuned import needs_compilers, refusal, result_of
from wattsmith.commands.collect.spread import spread
from wattsmith.core.setting import AS_FOUND, Setting, SupportedSettings
from wattsmith.results.collect import CollectResult, MicroBenchmarksResult
from wattsmith.store.static import read_static
from wattsmith.store.sweep import read_sweep
from wattsmith.store.table import read_table
from wattsmith.sweeping.space import candidates

pytestmark = needs_compilers

COLLECT = ("model", "collect", "-o", "micro.csv", "--size", "small")
COMMAND = (*COLLECT, "mem_gl-1", "int_mul-1", "flt_fma-4x4", "dbl_add-1", "--settings", "3")
# The stand-in runs no code, so only the benchmark that is meant to fail is verified.
UNVERIFIED = """
fault = BenchmarkData.fault
BenchmarkData.fault = lambda data, read: data._benchmark.family == "int_mul" and fault(data, read)
MicroWorker.has_double = lambda self: False
"""


def skip_verification(machine):
    with_programs(machine)
    with (machine.folder / "copy/wattsmith/suite/micro/worker.py").open("a") as worker:
        worker.write(UNVERIFIED)


def rows_of(machine):
    path = machine.folder / "micro.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


@pytest.fixture(scope="module")
def collected(tmp_path_factory, library):
    """Killed while it holds a setting, and then run again."""
    machine = Machine(tmp_path_factory.mktemp("gpu"), library)
    machine.fit(ridge_mhz=900, two_memories=1)
    skip_verification(machine)
    with subprocess.Popen(
        [*WATTSMITH, *COMMAND], cwd=machine.folder, env=machine.env, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            eventually(lambda: rows_of(machine) and not machine.as_found)
        finally:
            process.kill()
        said = process.stderr.read()
    eventually(lambda: machine.as_found and not machine.pids())
    return machine, said, rows_of(machine), result_of(machine, *COMMAND, status=1)


def test_a_kill_loses_no_trial_and_none_is_made_twice(collected):
    machine, said, before, result = collected
    rows = rows_of(machine)
    assert re.search(r"9 of 9 trials are to be made on Stand-in 0, in about \d", said)
    assert rows[: len(before)] == before and len(rows) == result["trials"] == len(before) + result["new_trials"] == 6
    assert result["finished"] and result["restored"] and machine.as_found and not machine.journals


def test_the_file_has_each_setting_its_family_and_its_features(collected):
    machine, _, _, result = collected
    path = str(machine.folder / "micro.csv")
    workloads, settings = read_sweep(path).workloads, [Setting(**one) for one in result["settings"]]
    assert [(one.name, one.app) for one in workloads] == [("mem_gl-1", "mem_gl"), ("flt_fma-4x4", "flt_fma")]
    assert settings[0] == AS_FOUND and settings[1].core_mhz and settings[1].mem_mhz
    for workload in workloads:
        points = {point.setting: point for point in workload.points}
        assert set(points) == set(settings) and points[settings[1]].power_w < points[AS_FOUND].power_w
    assert read_static(read_table(path), ["loop_flt_mul", "loop_mem_gl", "add.cc"]) == {
        "mem_gl-1": {"loop_flt_mul": 0, "loop_mem_gl": 8, "add.cc": 0},
        "flt_fma-4x4": {"loop_flt_mul": 64, "loop_mem_gl": 8, "add.cc": 0},
    }
    assert {row["code"] for row in rows_of(machine)} == {"ptx"}


def test_a_wrong_answer_fails_alone_and_double_precision_is_skipped_with_a_note(collected):
    *_, result = collected
    assert [(row["failure"], row["trials"]) for row in result["results"]] == [(None, 3), ("wrong", 0), (None, 3)]
    assert "no double precision, so these are skipped: dbl_add" in result["notes"][0]


@pytest.mark.parametrize(
    ("old", "new", "cause"), [(",ptx,", ",ir,", "were counted from ir"), ("sha256:", "sha256:0", "Go on as it began")]
)
def test_rows_that_were_made_otherwise_are_not_added_to(collected, machine, old, new, cause):
    text = (collected[0].folder / "micro.csv").read_text().replace(old, new)
    (machine.folder / "micro.csv").write_text(text)
    assert cause in refusal(machine, *COLLECT, "mem_gl-1")
    assert (machine.folder / "micro.csv").read_text() == text and machine.as_found


def test_a_benchmark_that_is_added_later_gets_the_settings_of_the_others(collected, machine):
    machine.fit(two_memories=1)
    machine.env["PYTHONPATH"] = collected[0].env["PYTHONPATH"]
    lines = (collected[0].folder / "micro.csv").read_text().splitlines(keepends=True)
    (machine.folder / "micro.csv").write_text("".join([*lines[:2], re.sub(r",\d+,", ",900,", lines[2], count=1)]))
    result = result_of(machine, *COLLECT, "mem_gl-2", "--settings", "2")
    assert [one["core_mhz"] for one in result["settings"]] == [None, 900] and len(rows_of(machine)) == 4


def test_a_gpu_that_ignores_its_settings_is_not_swept_for_hours(collected, machine):
    machine.fit(core_stuck=1)
    machine.env["PYTHONPATH"] = collected[0].env["PYTHONPATH"]
    assert "ignores every setting" in refusal(
        machine, *COLLECT, "dbl_div", "mem_gl-1,mem_gl-2,mem_gl-4", "--settings=2"
    )
    assert [(row["workload"], row["core_mhz"]) for row in rows_of(machine)] == [("mem_gl-1", ""), ("mem_gl-2", "")]


def test_settings_are_spread_over_both_clocks_and_a_resumed_plan_keeps_those_begun():
    def offered(top_mhz):
        supported = SupportedSettings((2100, *range(top_mhz, 600, -15)), (9500, 5000, 810))
        return [AS_FOUND, *candidates(supported, {}, grid=False)]

    plan = spread(offered(1950), (), 40)
    assert plan[0] == AS_FOUND and len(set(plan)) == 40 and spread(offered(1950), (), 12) == plan[:12]
    for memory in (None, 5000, 810):
        clocks = sorted(one.core_mhz or 1965 for one in plan if one.mem_mhz == memory)
        assert len(clocks) >= 9 and max(high - low for low, high in zip([600, *clocks], clocks, strict=False)) <= 180
    assert set(spread(offered(1980), plan, 40)) == set(plan) != set(spread(offered(1980), (), 40))
    assert len(spread(offered(630), (), 40)) == 9


@pytest.mark.parametrize(
    ("traits", "options", "cause"),
    [
        ({"count": 0}, "-o micro.csv", "there is no GPU to sweep"),
        ({"denied": 1}, "-o micro.csv", "--sudo"),
        ({"no_counter": 1, "no_power": 1}, "-o micro.csv", "it reports no power."),
        ({}, "-o micro.csv --mem-clocks 800", "the memory clock of GPU 0 cannot be set"),
        ({}, "-o micro.csv --backend cuda --code ir", "only from OpenCL C"),
        ({}, "", "Give -o SWEEP.csv"),
        ({}, "--list --scheduler scheduler.json", "--scheduler cannot apply"),
    ],
)
def test_what_cannot_be_done_says_why_before_any_trial(machine, traits, options, cause):
    machine.fit(**traits)
    assert cause in refusal(machine, "model", "collect", *options.split())
    assert not (machine.folder / "micro.csv").exists() and machine.as_found


def test_options_are_documented_and_results_fit_their_types_and_a_damaged_one_is_drawn_or_refused(collected):
    machine, *_, result = collected
    listed = result_of(machine, "model", "collect", "--list", "mix_all")
    assert [one["workload"] for one in listed["benchmarks"]] == ["mix_all-1", "mix_all-4x64"]
    assert_survives_conversion(result, CollectResult)
    assert_survives_conversion(listed, MicroBenchmarksResult)
    assert refusals_to_draw([result]) > 20
    options = set(re.findall(r"--[a-z-]+", machine.wattsmith("model", "collect", "--help").stdout)) - {"--help"}
    assert options <= set(re.findall(r"--[a-z-]+", manual_page("collect").read_text()))
