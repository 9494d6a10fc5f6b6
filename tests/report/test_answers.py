"""What each kind's page says first, and what its tables and charts hold. No browser is needed for these."""

import json

import pytest

from tests.report.test_report import refusals_to_draw, stored
from tests.support.machine import FIXTURES
from tests.support.tuned import result_of
from wattsmith.core.words import EQUAL_RUNS
from wattsmith.report.html import overview, page
from wattsmith.report.html.parts import Level

STORED = sorted(path.stem for path in (FIXTURES / "format-1" / "results").iterdir())
PARAMS = "workload,param_batch,core_mhz,time_s,energy_j\njob,32,1400,10,100\njob,64,1400,8,90\njob,64,1000,9,70\n"


def entry(result):
    return page.entry(result, "result.json", "result")


def block(result, title):
    return next(one for one in entry(result).section.blocks if one.title == title)


@pytest.mark.parametrize("name", STORED)
def test_every_kind_answers_in_one_sentence(name):
    result = stored(name)
    answer = entry(result).answer
    assert answer[0].isupper() and answer.endswith(".") and ". " not in answer and "None" not in answer
    assert answer.startswith("In simulation, ") == bool(result.get("simulated"))


def test_a_page_opens_with_its_answer(machine):
    (machine.folder / "sweep.json").write_text(json.dumps(stored("sweep") | {"file": "/home/ann/sweep.csv"}))
    assert machine.wattsmith("report", "sweep.json", "-o", "page.html").returncode == 0
    main = (machine.folder / "page.html").read_text().partition("<main>\n")[2]
    assert main.startswith(
        '<p class="verdict">The least energy within a 5% slowdown was measured at 1425 MHz, with 3.2%'
    )
    assert "/home/ann" not in main


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        ({"max_slowdown_pct": 20}, "at 1200 MHz, with 16.7% less energy and 10.8% more time"),
        ({"max_slowdown_pct": 1}, "No setting measured better"),
        ({"max_slowdown_pct": None, "min_saving_pct": 3}, "saves 3% of the energy was measured at 1425 MHz"),
        ({"max_slowdown_pct": None, "min_saving_pct": 30}, "No allowed setting saved enough"),
        ({"max_slowdown_pct": 20, "objective": "ed2p"}, "No setting measured better"),
        ({"max_slowdown_pct": 20, "host_w": 500}, "No setting measured better"),
        ({"host_w": 10}, "(counting 10 W of host) was measured at 1425 MHz, with 3.2% less GPU energy"),
        ({"finished": False}, "2.9% more time, before the sweep stopped."),
        ({"settings": []}, "Too few settings"),
    ],
)
def test_a_sweeps_answer_follows_its_goal(goal, expected):
    assert expected in entry(stored("sweep") | goal).answer


def swept(*figures, **goal):
    """The default, and a setting for each (clock, seconds, joules)."""
    result = stored("sweep")
    default = result["settings"][0]
    others = [
        default
        | {"setting": default["setting"] | {"core_mhz": mhz}}
        | {"slowdown_pct": 100 * (time_s / 10 - 1), "saved_pct": 100 * (1 - joules / 100)}
        for mhz, time_s, joules in figures
    ]
    return result | {"settings": [default, *others]} | goal


def test_a_setting_exactly_at_a_sweeps_limits_meets_them():
    assert "at 900 MHz" in entry(swept((900, 10.5, 90))).answer
    assert "at 900 MHz" in entry(swept((900, 10.1, 93), min_saving_pct=7)).answer
    assert "at 800 MHz" in entry(swept((900, 10.1, 90), (800, 10.1, 80), min_saving_pct=7)).answer


def test_a_saving_that_counts_the_host_is_no_level_of_gpu_energy():
    def levels(**goal):
        (chart,) = block(swept((900, 10.1, 88), min_saving_pct=10, **goal), "Settings").charts
        return [mark.y for mark in chart.marks if isinstance(mark, Level)]

    assert (levels(), levels(host_w=200)) == ([10], [])


def test_a_recommendation_names_the_host_and_no_negative_saving(machine):
    rows = [f"{name},{row}" for name in "ab" for row in ("1400,10,100", "1700,8,110")]
    (machine.folder / "s.csv").write_text("\n".join(["workload,core_mhz,time_s,energy_j", *rows]))
    command = "recommend", "s.csv", "--default", "1400", "--objective", "edp", "--host-watts", "1"
    assert entry(result_of(machine, *command)).answer.endswith(
        "(counting 1 W of host), change the setting of 2 of 2 workloads, to save time but no energy."
    )


def test_a_predictions_measured_choice_is_marked_measured():
    result = stored("predict") | {"simulated": False}
    result["workloads"] = [result["workloads"][0] | {"basis": "measured"}]
    assert entry(result).headline("Energy saved").basis == "measured"


def test_a_runs_answer_bounds_only_its_slowdown_and_names_the_host():
    answer = entry(stored("run") | {"slowdown_basis": "clock_ratio", "host_w": 50}).answer
    assert answer.endswith("19.1% less energy and at most 7.3% more time, counting 50 W of host.")


def test_a_job_that_another_steered_has_no_known_saving():
    saved = entry(stored("run") | {"steered": False, "wrapped": True, "saved_pct": 0}).headline("Energy saved")
    assert (saved.value, saved.detail) == (None, "another wattsmith steered it")


def test_a_long_benchmarks_answer_and_failures_cover_every_run():
    result = stored("bench")
    row = result["results"][0]
    result["results"] = [*[row] * 500, row | {"verified": False}, row | {"program": "last", "operations_per_j": 1e12}]
    assert "last reached" in entry(result).answer
    assert ("bad", "1 of 502 runs failed.") in entry(result).section.alerts


def test_a_forest_that_fails_says_nothing_against_the_counters():
    assert "forest predicts power no better than the mean" in entry(stored("explain") | {"trust": "none"}).answer


def test_what_was_not_measured_is_not_stated():
    assert entry(stored("calibrate") | {"ridge_mhz": None}).headline("Ridge").detail == "not within this sweep"
    log = stored("analyze")
    log["devices"][0] |= {"idle_pct": 12, "idle_basis": "power"}
    assert "about 12.0%" in block(log, "Devices").table.rows[0]


def test_parameters_are_columns_and_come_with_their_warning(machine):
    (machine.folder / "s.csv").write_text(PARAMS)
    result = result_of(machine, "recommend", "s.csv", "--min-saving", "20")
    drawn = entry(result)
    assert drawn.answer.endswith("use batch=64, 1000 MHz: it takes 30.0% less energy and 10.0% less time.")
    assert ("warn", EQUAL_RUNS) in drawn.section.alerts and EQUAL_RUNS not in drawn.notes
    table, (chart,) = block(result, "Rows on the front").table, block(result, "Pareto front").charts
    assert (table.columns[:2], table.rows[-1][:2]) == (("batch", "GPU setting"), ("64", "1000 MHz"))
    assert Level("20% asked for", 20) in chart.marks and chart.marks[-1].texts[0] == "64, 1000 MHz"
    assert "batch=64" in block(result, "Apply it").text


def tuned(**keys):
    """Three trials, each slower and more frugal than the one before."""
    result = stored("tune")
    figures = [(1, 0.010, 10.0), (2, 0.011, 8.0), (3, 0.015, 6.0)]
    fastest, middle, frugal = trials = [
        result["best"]
        | {
            "config": {"tile": tile, "unroll": 4 * tile, "fixed": 0},
            "time_s": time_s,
            "energy_j": joules,
            "value": joules,
        }
        | {"saved_pct": 100 - 10 * joules, "slowdown_pct": 10_000 * time_s - 100}
        for tile, time_s, joules in figures
    ]
    values = {"tile": [1, 2, 3], "unroll": [4, 8, 12], "fixed": [0]}
    space = {"parameters": [{"name": name, "values": own} for name, own in values.items()], "max_slowdown_pct": None}
    best = middle if keys.get("min_saving_pct") else frugal
    return result | space | {"evaluated": trials, "front": trials, "fastest": fastest, "best": best} | keys


def test_a_tuning_has_a_column_for_each_parameter_and_says_which_matter():
    result = tuned(importance=[{"name": "unroll", "effect_pct": 40}, {"name": "tile", "effect_pct": 10}])
    assert entry(result).answer.startswith("In 3 trials, the least energy was 6 J, at tile=3 unroll=12: 40.0% less")
    trials, best = block(result, "The best trials").table, block(result, "The best configuration").table
    assert (trials.columns, trials.rows[0]) == (
        ["Rank", "Time", "Energy", "tile", "unroll"],
        ("1", "15 ms", "6 J", "3", "12"),
    )
    assert [(*row[:3], row[3].text) for row in best.rows] == [
        ("unroll", "12", "4", "40.0%"),
        ("tile", "3", "1", "10.0%"),
    ]


def test_a_tuning_for_a_saving_ranks_those_that_reach_it_by_time():
    result = tuned(min_saving_pct=15, language="python", kernel=None)
    assert "the least time that saves 15% of the energy was 11 ms" in entry(result).answer
    assert [row[1] for row in block(result, "The best trials").table.rows] == ["11 ms", "15 ms"]
    so_far = block(result, "Convergence").charts[0].marks[1]
    assert (so_far.x, so_far.y) == ([2, 3], [11, 11])
    assert entry(result).section.title == "Tuning a function"
    assert "one call" in block(result, "Time and energy").charts[0].caption


FASTEST = tuned()["fastest"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"approach": "race", "best": FASTEST}, "the approach race chose one whose energy was 10 J, at tile=1"),
        ({"approach": "race-then-clocks"}, "the least energy was 6 J"),
        ({"approach": "race-then-clocks", "min_saving_pct": 15, "best": None}, "chose none that met the goal"),
        ({"min_saving_pct": 50, "best": None}, "In 3 trials, none met the goal"),
        ({"objective": "wavefronts", "unit": ""}, "the least wavefronts was 6,"),
        ({"objective": "rate", "best": None, "evaluated": [FASTEST | {"value": None}]}, "none had a value for rate"),
        ({"evaluated": [], "front": [], "best": None, "fastest": None}, "ended before its first trial"),
    ],
)
def test_a_tunings_answer_is_true_of_its_trials(keys, expected):
    assert expected in entry(tuned(**keys)).answer


def test_a_logs_runs_are_drawn_end_to_end(machine):
    rows = [f"2026/01/0{day} 00:00:{at:02}, {host}, 0, {day}00 W" for day in "13" for at in range(31) for host in "ab"]
    log = "\n".join(["timestamp, host, index, power.draw [W]", *rows])
    (machine.folder / "log.csv").write_text(log)
    result = result_of(machine, "analyze", "log.csv")
    assert entry(result).answer == "The log's 2 GPUs on 2 machines used 24.0 kJ in 60.0 s, over 2 runs."
    assert entry(result).headline("GPU energy").detail == "power.draw [W], integrated"
    assert [row[3] for row in block(result, "Runs").table.rows] == ["6.00 kJ", "18.0 kJ"]
    trace = block(result, "a/0").charts[0]
    assert (trace.x.unit, trace.x.view, trace.marks[-1].ranges) == ("s", (0, 60), [(30, 60)])
    assert "the rise of" in entry(result | {"source": "counter"}).headline("GPU energy").detail


def test_a_blank_column_is_left_out():
    assert block(stored("restore"), "GPUs").table.filled().columns == ["GPU", "State"]


def test_only_like_results_share_a_table():
    names = ["run", "tune", "doctor", "measure", "calibrate", "tune-replayed", "sweep"]
    groups = overview.groups([entry(stored(name)) for name in names])
    assert [[number for number, _ in group.entries] for group in groups] == [[1, 4], [2, 6], [3, 5, 7]]
    assert "GPU energy" in groups[0].columns and "Trials" in groups[1].columns and not groups[2].columns


@pytest.mark.parametrize("name", ["sweep", "comparison", "collect", "landscape"])
def test_odd_values_leave_an_answer_or_a_refusal(name):
    assert refusals_to_draw([stored(name)])
