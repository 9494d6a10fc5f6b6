"""`model train`, `model evaluate` and `predict`, on the simulated examples."""

import csv
import json
import random
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.report.test_report import assert_survives_conversion, refusals_to_draw
from tests.report.test_report_page import MARKUP, browser, charts, fits, headlines, report  # noqa: F401
from tests.support.machine import ROOT, Machine
from wattsmith.commands.model import train as command
from wattsmith.commands.model.predict import predict
from wattsmith.core.errors import BadInput
from wattsmith.core.objective import Objective
from wattsmith.core.setting import Setting
from wattsmith.report.html import page
from wattsmith.report.html.parts import Band
from wattsmith.results.model import EvaluateResult, TrainResult
from wattsmith.results.predict import PredictResult

EXAMPLES = runpy.run_path(str(ROOT / "examples" / "make.py"))
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")


def rows_of(name):
    with (ROOT / "examples" / name).open() as file:
        return list(csv.DictReader(file))


SWEEP, ROWS = rows_of("sweep.csv"), rows_of("rows.csv")
FEW = [row for row in SWEEP if row["app"] in ("bert", "stream", "stencil", "nbody", "graph", "llm")]


def write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def without(rows, *prefixes):
    return [{key: value for key, value in row.items() if not key.startswith(prefixes)} for row in rows]


def result_of(machine, *arguments):
    done = machine.wattsmith(*arguments, "--json", "-")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def truth(name, core_mhz, mem_mhz):
    """Relative time and energy, without noise."""

    class Exact:
        def gauss(self, mean, _):
            return mean

    (workload,) = [one for one in EXAMPLES["NEW"] if one.name == name]
    row, default = (EXAMPLES["simulate"](workload, *at, Exact()) for at in ((core_mhz, mem_mhz), (1410, 1215)))
    return [float(row[key]) / float(default[key]) for key in ("time_s", "energy_j")]


def error(result):
    rows = [row for row in result["predictions"] if row["basis"] == "predicted"]
    true = [truth(row["workload"], row["core_mhz"] or 1410, row["mem_mhz"] or 1215) for row in rows]
    return np.abs(np.array([(row["relative_time"], row["relative_energy"]) for row in rows]) / true - 1).mean()


def width(result):
    return np.mean([np.ptp(row["relative_time_interval"] or [0]) for row in result["predictions"]])


@pytest.fixture(scope="module")
def home(tmp_path_factory, library):
    return Machine(tmp_path_factory.mktemp("model"), library)


@pytest.fixture(scope="module")
def trained(home):
    return result_of(home, "model", "train", ROOT / "examples/sweep.csv", "--default", "1410/1215", "-o", "model.json")


@pytest.fixture(scope="module")
def model(home, trained):
    return str(home.folder / "model.json")


@pytest.fixture(scope="module")
def predicted(home, model):
    return result_of(home, "predict", ROOT / "examples/rows.csv", "--model", model)


@pytest.fixture(scope="module")
def evaluated(home):
    return result_of(home, "model", "evaluate", write(home.folder / "few.csv", FEW))


@pytest.fixture
def guess(tmp_path, model):
    def predicted(rows, model=model, max_risk=0.25, **goal):
        return predict(write(tmp_path / "rows.csv", rows), model, Objective(**goal), max_risk)

    return predicted


@pytest.fixture
def train(tmp_path):
    def trained(rows, method=None):
        result, text = command.train(write(tmp_path / "sweep.csv", rows), None, method, tmp_path / "own.json")
        (tmp_path / "own.json").write_text(text)
        return result

    return trained


def test_every_row_that_is_not_used_is_named(guess):
    result = guess([ROWS[0], ROWS[0] | {"core_mhz": 300}, ROWS[0] | {"power_limit_w": 300}])
    assert [note.rpartition(": ")[2] for note in result["notes"]] == ["row 3.", "row 4."]


def test_new_workloads_are_predicted_at_every_setting(predicted):
    assert len(predicted["predictions"]) == 3 * 14
    assert predicted["simulated"] and error(predicted) < 0.03
    inside = []
    for row in predicted["predictions"]:
        if row["basis"] == "predicted":
            true = truth(row["workload"], row["core_mhz"], row["mem_mhz"])
            for figure, value in zip(("time", "energy"), true, strict=True):
                low, high = row[f"relative_{figure}_interval"]
                assert low < row[f"relative_{figure}"] < high
                inside.append(low <= value <= high)
    assert np.mean(inside) > 0.8


def test_training_beats_the_mean_curve_and_says_so(trained):
    errors = trained["held_out"]
    assert errors["model"]["time_error_pct"] < errors["mean"]["time_error_pct"] / 2
    assert sum(trained["weights"]["from_default"]["time"].values()) == pytest.approx(1, abs=1e-3)
    assert (trained["workload_count"], trained["program_count"], trained["setting_count"]) == (16, 13, 13)


def test_further_rows_sharpen_a_prediction_and_stand_as_measured(guess):
    rows = [row for row in ROWS if row["workload"] == "monte-carlo"]
    alone, more = guess(rows[:1]), guess(rows)
    assert width(more) < 0.7 * width(alone)
    measured = [row["relative_time"] for row in more["predictions"] if row["basis"] == "measured"]
    assert measured == pytest.approx([float(row["time_s"]) / float(rows[0]["time_s"]) for row in rows], rel=1e-5)


def test_a_row_between_the_models_settings_counts_and_one_beyond_them_does_not(guess):
    workload = next(iter(EXAMPLES["NEW"]))
    between, beyond = (EXAMPLES["simulate"](workload, mhz, 1215, random.Random(0)) for mhz in (930, 405))
    alone = guess(ROWS[:1])
    assert width(guess([ROWS[0], between])) < 0.8 * width(alone)
    ignored = guess([ROWS[0], beyond])
    assert ignored["predictions"] == alone["predictions"] and "outside the model's range" in ignored["notes"][0]


@pytest.mark.parametrize("limit", [0, 0.05, 0.2])
def test_the_chosen_setting_keeps_the_limit(guess, limit):
    workloads = guess(ROWS, max_slowdown=limit, max_risk=0.1)["workloads"]
    for one in workloads:
        time, energy = truth(one["workload"], one["setting"]["core_mhz"], one["setting"]["mem_mhz"])
        assert time <= 1 + limit and energy <= 1
        assert one["risk_pct"] <= 10 and bool(one["commands"]["apply"]) == one["changes"]
    assert any(one["changes"] for one in workloads) == (limit > 0)


def test_a_setting_above_the_default_is_called_overclocking(tmp_path, guess, predicted):
    _, text = command.train(write(tmp_path / "low.csv", FEW), Setting(750, 1215), None, tmp_path / "low.json")
    (tmp_path / "low.json").write_text(text)
    result = guess([row for row in FEW if row["app"] == "nbody"], str(tmp_path / "low.json"))
    assert result["workloads"][0]["setting"]["core_mhz"] > 750 and "overclocking" in result["notes"][0]
    assert not predicted["notes"]


def test_less_risk_takes_a_milder_setting(guess):
    bold, shy = (guess(ROWS[1:2], max_risk=risk)["workloads"][0] for risk in (0.5, 0.0))
    assert bold["saved_pct"] > 5 and 0 < bold["risk_pct"] <= 50 and not shy["changes"]


def test_counters_at_other_settings_are_never_read(guess, predicted):
    spoilt = [row if row["core_mhz"] == "1410" else row | {"counter_dram_active": "0.99"} for row in ROWS]
    assert json.loads(json.dumps(guess(spoilt)["predictions"])) == predicted["predictions"]


def test_gpm_names_give_the_same_prediction(guess, predicted):
    names = {"sm_active": "sm_util", "sm_occupancy": "sm_occupancy", "dram_active": "dram_bw_util"}
    names |= {"tensor_active": "any_tensor_util"} | {f"fp{bits}_active": f"fp{bits}_util" for bits in (16, 32, 64)}
    rows = [dict(row) for row in ROWS]
    for row in rows:
        row |= {f"counter_{gpm}": 100 * float(row.pop(f"counter_{dcgm}")) for dcgm, gpm in names.items()}
    times = [[row["relative_time"] for row in result["predictions"]] for result in (guess(rows), predicted)]
    assert times[0] == pytest.approx(times[1], rel=1e-4)


def test_missing_counters_widen_the_intervals_and_are_named(guess):
    bare = guess(without(ROWS[1:2], "counter_"))
    assert width(bare) > 1.2 * width(guess(ROWS[1:2]))
    assert "DRAM traffic" in bare["notes"][0]


def test_a_workload_unlike_the_training_set_is_flagged(guess, predicted):
    assert [one["unlike"] for one in predicted["workloads"]] == [[], [], []]
    hot = ROWS[0] | {"power_w": "690", "energy_j": ""}
    assert "power is 690" in guess([hot])["workloads"][0]["unlike"][0]
    flat = [ROWS[0] | {"core_mhz": mhz} for mhz in ("1410", "990", "750")]
    assert "measured rows are far" in guess(flat)["workloads"][0]["unlike"][0]


def test_a_row_found_at_other_clocks_is_flagged_and_yields_to_one_at_the_default(guess):
    def as_found(core_mhz):
        return ROWS[0] | {"core_mhz": "", "mem_mhz": "", "achieved_core_mhz": core_mhz, "achieved_mem_mhz": "1215"}

    assert "ran at 1755 MHz" in guess([as_found("1755")])["workloads"][0]["unlike"][0]
    assert not guess([as_found("1425")])["workloads"][0]["unlike"]
    both = guess([as_found("1755") | {"power_w": "400", "energy_j": ""}, ROWS[0]])
    assert both["predictions"] == guess(ROWS[:1])["predictions"]


def test_sweeps_that_each_took_other_settings_from_a_row_as_found(train, guess):
    """As `sweep` writes them."""
    rng, rows = random.Random(0), []

    def as_found(row):
        return row | {"core_mhz": "", "mem_mhz": "", "achieved_core_mhz": "1410", "achieved_mem_mhz": "1215"}

    for at in range(0, len(SWEEP), 14):
        rows += [as_found(SWEEP[at]), *rng.sample(SWEEP[at + 1 : at + 14], 6)]
    own = train([row | {"gpu": "A"} for row in rows])
    assert own["default"] == {"core_mhz": 1410, "mem_mhz": 1215, "power_limit_w": None}
    assert error(guess([as_found(row) for row in ROWS[:2]], own["model"])) < 0.04
    assert "it ran on B" in guess([ROWS[0] | {"gpu": "B"}], own["model"])["workloads"][0]["unlike"][0]


def test_the_default_may_be_a_power_limit(machine):
    rows = (f"job{n},{w},{n * 300 / w},{w - n}\n" for n in range(1, 9) for w in (300, 250, 200, 150))
    (machine.folder / "s.csv").write_text("workload,power_limit_w,time_s,power_w\n" + "".join(rows))
    result = result_of(machine, "model", "train", "s.csv", "--default", "250W", "-o", "model.json")
    assert result["default"]["power_limit_w"] == 250


def test_a_power_limit_slows_only_the_workloads_that_reach_it(train, guess):
    def row(name, watts, limit):
        time_s = max(watts / limit, 1) ** 0.5
        return {"workload": name, "power_limit_w": limit, "time_s": time_s, "power_w": min(watts, limit)}

    own = train([row(f"job{watts}", watts, limit) for watts in range(110, 300, 20) for limit in range(100, 301, 50)])
    assert "no counter_* columns" in own["notes"][0]
    result = guess([row("light", 140, 300), row("heavy", 280, 300)], own["model"])
    times = [one["relative_time"] for one in result["predictions"] if one["power_limit_w"] == 150]
    assert times == pytest.approx([1, (280 / 150) ** 0.5], abs=0.04)


def test_one_method_can_be_asked_for_and_the_order_of_rows_changes_nothing(train):
    forward = train(FEW, "boosting")
    assert forward["weights"]["from_default"]["energy"]["boosting"] == 1
    text = Path(forward["model"]).read_text()
    assert Path(train(FEW[::-1], "boosting")["model"]).read_text() == text


def test_evaluation_shows_the_mean_curve_beside_the_model(evaluated):
    alone, more = (evaluated[task]["errors"] for task in ("from_default", "with_two_rows"))
    assert more["model"]["time_error_pct"] < alone["model"]["time_error_pct"] < alone["mean"]["time_error_pct"]
    assert (evaluated["fold_count"], len(evaluated["workloads"])) == (6, 7)
    assert evaluated["choices"]["broke_count"] == sum(one["slowdown_pct"] > 5 for one in evaluated["workloads"])


def test_a_program_has_no_say_in_its_own_prediction(tmp_path, evaluated):
    def slowed(row):
        changed = row["app"] == "llm" and row["core_mhz"] != "1410"
        return row | {"time_s": float(row["time_s"]) * 2, "energy_j": ""} if changed else row

    def said(result, app):
        return [[row["relative_time"] for row in one["points"]] for one in result["workloads"] if one["app"] == app]

    again = command.evaluate(write(tmp_path / "slow.csv", list(map(slowed, FEW))), None, None, Objective(), 0.25)
    assert said(again, "llm") == [pytest.approx(times, abs=1e-3) for times in said(evaluated, "llm")]
    assert said(again, "bert") != [pytest.approx(times, abs=1e-3) for times in said(evaluated, "bert")]


BAD_SWEEPS = {
    "too few programs": ([row for row in FEW if row["app"] in ("llm", "bert")], "2 programs (bert, llm)"),
    "no default row": (FEW[1:], "no row of llm-prefill at the default setting"),
    "no times": (without(FEW, "time_s", "energy_j"), "time_s"),
    "a duplicate": ([*FEW, FEW[3]], f"{len(FEW) + 2}"),
    "a word": ([FEW[0] | {"power_w": "high"}, *FEW[1:]], "row 2"),
    "default rows only": (FEW[::14], "default setting only"),
    "milliseconds": ([FEW[0], FEW[1] | {"time_s": "20000", "energy_j": ""}, *FEW[2:]], "row 3: time_s"),
}


@pytest.mark.parametrize(("rows", "cause"), BAD_SWEEPS.values(), ids=BAD_SWEEPS)
def test_a_bad_sweep_is_refused_with_its_cause(tmp_path, rows, cause):
    with pytest.raises(BadInput) as refusal:
        command.train(write(tmp_path / "bad.csv", rows), Setting(1410, 1215), None, tmp_path / "model.json")
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("model", "ACTION"),
        ("model train rows.csv -o rows.csv", "would be lost"),
        ("model train rows.csv -o m --json m", "both name"),
        ("model train rows.csv -o nowhere/m", "does not exist"),
        ("model evaluate rows.csv --default fast", "is not a setting"),
        ("predict rows.csv", "--model"),
        ("predict rows.csv --model rows.csv", "not a model"),
        ("predict rows.csv --model model.json --json model.json", "would be lost"),
        ("predict rows.csv --model model.json", "no row of monte-carlo at the model's default setting, 1410 MHz"),
    ],
)
def test_a_bad_command_gets_one_line(home, model, arguments, cause):
    write(home.folder / "rows.csv", ROWS[3:])
    done = home.wattsmith(*arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and cause in done.stderr


def test_predicting_needs_no_scikit_learn(home, model):
    code = "import sys; sys.modules['sklearn'] = sys.modules['scipy'] = None; import wattsmith.__main__"
    done = home.run(sys.executable, "-c", code, "predict", write(home.folder / "one.csv", ROWS[1:2]), "--model", model)
    assert done.returncode == 0, done.stderr
    assert "SIMULATED" in done.stdout and "wattsmith run --setting" in done.stdout


def test_results_have_their_types(trained, predicted, evaluated):
    for result, kind in ((trained, TrainResult), (predicted, PredictResult), (evaluated, EvaluateResult)):
        assert_survives_conversion(result, kind)


def test_a_damaged_result_is_drawn_or_refused(trained, predicted, evaluated):
    short = predicted | {key: predicted[key][:1] for key in ("workloads", "predictions")}
    first = evaluated["workloads"][0]
    brief = evaluated | {"workloads": [first | {"points": first["points"][:1]}]}
    assert refusals_to_draw((trained, short, brief)) > 50


def test_a_charts_bands_are_the_intervals(guess):
    result = guess(ROWS[1:2])
    (chart,) = page.entry(result, "result.json", "result").section.blocks[-1].charts
    bands = [mark for mark in chart.marks if isinstance(mark, Band)]
    (slowest,) = [row for row in result["predictions"] if (row["core_mhz"], row["mem_mhz"]) == (bands[0].x[0], 1215)]
    for band, figure in zip(bands, ("time", "energy"), strict=True):
        assert [band.low[0] / 100, band.high[0] / 100] == pytest.approx(slowest[f"relative_{figure}_interval"])


@needs_chromium
def test_the_page_shows_the_whole_reason_why_a_workload_is_unlike(report, guess):  # noqa: F811
    tab = report(guess([ROWS[0] | {"power_w": "690", "energy_j": "", "counter_fp64_active": "0.99"}]))
    box = tab.locator("td", has_text="power is 690").bounding_box()
    assert box["x"] + box["width"] <= tab.viewport_size["width"]


@needs_chromium
def test_the_page_shows_predictions_and_errors_and_names_stay_text(report, guess, trained, evaluated):  # noqa: F811
    tab = report(guess([ROWS[1] | {"workload": MARKUP}]), evaluated, trained)
    assert {MARKUP, "Time", "Energy", "Error in time"} <= set(charts(tab))
    assert "the mean curve's is" in headlines(tab) and "Energy saved predicted" in headlines(tab)
    assert tab.locator("img").count() == 0
    fits(tab)
