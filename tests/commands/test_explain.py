"""`model explain`, and its page."""

import json
import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from tests.report.test_report import assert_survives_conversion, with_each_value_replaced
from tests.report.test_report_page import MARKUP, browser, charts, fits, headlines, report  # noqa: F401
from tests.support.machine import ROOT, Machine, manual_page
from tests.support.planted import DRIVERS, INTERACTING, planted, write
from wattsmith.core.errors import BadInput
from wattsmith.models.power import dependence, findings, forest, learners, proximity
from wattsmith.models.power.table import tabulate
from wattsmith.report.html import page
from wattsmith.results.explain import ExplainResult, TreeNode
from wattsmith.store.sweep import read_sweep

MANUAL = manual_page("explain")
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")


def explained(machine, rows):
    write(machine.folder / "sweep.csv", rows)
    done = machine.wattsmith("model", "explain", "sweep.csv", "--json", "result.json")
    assert (done.returncode, done.stderr) == (0, "")
    return machine.result(), done.stdout


def table_of(folder, rows):
    return tabulate(read_sweep(str(write(folder / "sweep.csv", rows))), None)[0]


def errors(result):
    return {model["model"]: model["error_pct"] for model in result["models"]}


@pytest.fixture(scope="module")
def found(tmp_path_factory, library):
    return explained(Machine(tmp_path_factory.mktemp("found"), library), planted(0, 100))


def untidy_rows():
    """Power follows a count whose name is unknown, once it is a rate."""
    rows = planted(1, 7, decoys=1)
    for at, row in enumerate(rows):
        rate = row.pop("counter_left")
        row |= {"time_s": 3.0 ** (at % 7), "power_w": 100 + 200 * rate, "workload": f"{MARKUP}\x1b[2J{at}"}
        row |= {"counter_widgets": (1 + rate) * 1e6 * row["time_s"], "counter_flat": 3}
        row |= {"counter_rare": at if at < 2 else "", "counter_step": row["counter_step"] * -1e-12}
    rows[3]["counter_right"] = rows[4]["power_w"] = ""
    return rows


@pytest.fixture(scope="module")
def untidy(tmp_path_factory, library):
    return explained(Machine(tmp_path_factory.mktemp("untidy"), library), untidy_rows())


def test_planted_drivers_are_recovered_among_decoys(found):
    result, text = found
    counters = result["counters"]
    assert {counter["counter"] for counter in counters if counter["driver"]} == DRIVERS
    assert {one["counter"] for one in sorted(counters, key=lambda one: -one["split_importance"])[:3]} == DRIVERS
    assert [set(surface["counters"]) for surface in result["surfaces"] if surface["interacts"]] == [INTERACTING]
    low, high = map(float, re.search(r"rises with step, by .* W, mostly between (\S+) and (\S+)\.", text).groups())
    assert 0.3 < low < 0.5 < high < 0.7
    assert result["tree"]["counter"] in DRIVERS and result["trust"] in ("fair", "good")
    assert max(errors(result)["forest"], errors(result)["blend"]) < errors(result)["tree"] < errors(result)["mean"]


def test_a_surface_has_a_row_for_each_y_and_is_steeper_at_the_top(found):
    surface = found[0]["surfaces"][0]
    rows = np.array([row["power_w"] for row in surface["rows"]])
    assert rows.shape == (len(surface["y"]), len(surface["x"]))
    assert np.ptp(rows[-1]) > 1.5 * np.ptp(rows[0])


def test_counters_that_only_tell_programs_apart_drive_nothing(machine):
    """Each workload has a twin, so that any model which had seen the twin would look good."""
    rows = [row | {"workload": row["workload"] + twin} for row in planted(0, 12, "noise") for twin in "ab"]
    result, text = explained(machine, rows)
    assert result["trust"] == "none" and "no better than the mean" in text and "no counter to drive power" in text
    assert min(errors(result).values()) > 0.9 * errors(result)["mean"]
    assert max(counter["shuffle_rise_pct"] for counter in result["counters"]) < 25


def test_a_held_out_program_has_no_say_in_its_own_prediction(tmp_path):
    table = table_of(tmp_path, planted(2, 6, decoys=1))
    table.x[0, 0] = np.nan
    changed = replace(table, power_w=np.where(table.programs == 0, 900, table.power_w), x=table.x.copy())
    changed.x[1] *= 5  # the other workload of that program
    before, after = learners.held_out(table), learners.held_out(changed)
    assert all(before[model][0] == after[model][0] and any(before[model][2:] != after[model][2:]) for model in before)


def test_the_bag_holds_whole_programs(tmp_path):
    table = table_of(tmp_path, planted(0, 10))
    unseen = forest.grow(table, 50).unseen
    assert (unseen[:, ::2] == unseen[:, 1::2]).all() and 0.25 < unseen.mean() < 0.45


def test_the_blend_leaves_physics_where_physics_is_wrong(tmp_path):
    table = table_of(tmp_path, [row | {"power_w": 300 - 200 * row["counter_left"]} for row in planted(0, 20)])
    assert learners.errors_pct(learners.fit_all(table)["blend"](table.x), table.power_w).mean() < 1


def test_untidy_columns_are_used_or_named(untidy):
    result, text = untidy
    leader = result["counters"][0]
    assert (leader["counter"], leader["unit"], leader["driver"]) == ("widgets", "/s", True)
    assert {counter["counter"] for counter in result["counters"]} == {"widgets", "step", "right", "decoy0"}
    assert next(one for one in result["counters"] if one["counter"] == "step")["split_importance"] > 0  # though tiny
    for said in ("constant: flat.", "most workloads: rare.", "median: right.", "lack of power", "7 programs are few"):
        assert said in text
    assert len(result["workloads"]) == 13 and "\x1b" not in text


def test_a_count_is_known_by_its_name_too(tmp_path):
    rows = [
        row | {"time_s": 1 + at, "counter_inst_misc": 1200, "counter_mood": 900 + at % 2} for at, row in enumerate(ROWS)
    ]
    found = {counter.name: (counter.unit, counter.scale) for counter in table_of(tmp_path, rows).counters}
    assert (found["inst_misc"], found["mood"]) == (("/s", 1200), (None, 901))


def test_the_order_of_rows_changes_nothing(machine, untidy):
    assert explained(machine, untidy_rows()[::-1]) == untidy


def test_one_counter_with_two_values_is_enough(machine):
    rows = [
        {"workload": f"w{at}", "core_mhz": 900, "power_w": 100 + 80 * (at % 2), "counter_dram_active": at % 2}
        for at in range(8)
    ]
    result, text = explained(machine, rows)
    assert "Power rises with DRAM traffic (dram), by 7" in text and "dram <= 50.0%: 100 W" in text
    assert result["surfaces"] == [] and errors(result)["linear"] == pytest.approx(0, abs=1e-6)


def test_counters_that_move_together_are_named_as_one(machine):
    rows = [
        row | {"counter_echo": -(row["counter_step"] ** 2), "power_w": row["power_w"] + 200 * row["counter_step"]}
        for row in planted(0, 10, decoys=0)
    ]
    result, text = explained(machine, rows)
    (group,) = result["groups"]
    alone = [one["shuffle_rise_pct"] for one in result["counters"] if one["counter"] in ("step", "echo")]
    assert set(group["counters"]) == {"step", "echo"} and group["shuffle_rise_pct"] > max(alone)
    assert "move together and share their importance" in text


ROWS = planted(0, 6, decoys=0)
BAD = {
    "few programs": (ROWS[:8], "4 programs (p0, p1, p2, p3), and an explanation needs at least 5"),
    "no counters": ([{key: row[key] for key in list(row)[:4]} for row in ROWS], "counter_*"),
    "no power": ([row | {"power_w": "", "time_s": 1} for row in ROWS], "power_w"),
    "one power": ([row | {"power_w": 90} for row in ROWS], "power_w is the same"),
    "constant": ([row | {f"counter_{name}": 1 for name in DRIVERS} for row in ROWS], "differs between them"),
    "too many": (planted(0, 6, decoys=298), "301 counters"),
}


@pytest.mark.parametrize(("rows", "cause"), BAD.values(), ids=BAD)
def test_a_sweep_that_cannot_be_explained_says_why(tmp_path, rows, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        table_of(tmp_path, rows)


@pytest.mark.parametrize(("options", "cause"), [("--default 900", "no row of p0-0"), ("--json sweep.csv", "lost")])
def test_a_refusal_is_one_line_and_keeps_the_sweep(machine, options, cause):
    before = write(machine.folder / "sweep.csv", ROWS).read_bytes()
    done = machine.wattsmith("model", "explain", "sweep.csv", *options.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and cause in done.stderr
    assert (machine.folder / "sweep.csv").read_bytes() == before


@given(st.lists(st.tuples(st.integers(-50, 50), st.integers(-50, 50)), min_size=3, max_size=12))
def test_scaling_recovers_the_distances_of_points_in_a_plane(points):
    distances = cdist(points, points)
    places, shown = proximity.scaled(distances)
    assert cdist(places, places) == pytest.approx(distances, abs=1e-4)
    assert shown == pytest.approx(float(distances.any()))


def test_a_program_like_no_other_is_isolated(tmp_path):
    rows = planted(0, 20, decoys=0)
    for row in rows[:2]:
        row |= {"power_w": 900} | {f"counter_{name}": 5 for name in DRIVERS}
    table = table_of(tmp_path, [*rows, *(row | {"workload": row["workload"] + "b"} for row in rows[:2])])
    near = proximity.proximities(forest.grow(table, 200), table)
    nearest, _, isolated = proximity.neighbours(near, table)
    assert (near.diagonal() == 1).all() and (table.programs[nearest] != table.programs).all()
    assert isolated[:4].all() and isolated[4:].mean() < 0.1


def test_dependence_is_exact_for_a_known_law(tmp_path):
    table = table_of(tmp_path, planted(0, 10, decoys=0))

    def law(x):
        return 100 + x[:, 0] * x[:, 1] + x[:, 2] ** 2

    curve = dependence.dependence(law, table, [0], 5)
    assert curve.power_w == pytest.approx(100 + curve.grids[0] * table.x[:, 1].mean() + np.mean(table.x[:, 2] ** 2))
    product, added = (dependence.dependence(law, table, pair, 10).interaction()[1] for pair in ([0, 1], [0, 2]))
    assert product > 0.2 and added == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("power_w", "said"),
    [
        ([100, 120, 140, 160, 180], "rises with step, by 80.0 W."),
        ([180, 100, 100, 100, 100], "falls with step, by 80.0 W, mostly below 1.00."),
        ([100, 150, 180, 150, 110], "rises and then falls with step, by 80.0 W, turning near 2.00."),
        ([180, 100, 130, 150, 170], "falls and then rises with step, by 80.0 W, turning near 1.00."),
    ],
)
def test_a_curve_is_put_in_words(found, power_w, said):
    curve = {"counter": "step", "x": [0, 1, 2, 3, 4], "power_w": power_w}
    assert findings.in_words(found[0] | {"dependence": [curve]})["findings"][0] == f"Power {said}"


def test_the_manual_runs_and_results_have_their_type(machine, found):
    (machine.folder / "examples").symlink_to(ROOT / "examples")
    runs = [machine.wattsmith(*shlex.split(line)) for line in re.findall(r"(?m)^wattsmith (.*)", MANUAL.read_text())]
    assert [run.returncode for run in runs] == [0, 0] and "SIMULATED" in runs[0].stdout
    assert not any("fail" in run.stderr for run in runs)
    result = json.loads((machine.folder / "explain.json").read_text())
    for one in (result, found[0]):
        assert_survives_conversion(one, ExplainResult)
        assert_survives_conversion(one["tree"]["below"], TreeNode)


def test_any_odd_value_in_a_result_is_drawn_or_refused(untidy):
    def shortened(value):
        if isinstance(value, dict):
            return {key: shortened(part) for key, part in value.items()}
        return [shortened(part) for part in value[:2]] if isinstance(value, list) else value

    for odd in (None, 0, -1, 9e29, True, "", "text", [], {}, [{}]):
        for content in list(with_each_value_replaced(shortened(untidy[0]), odd))[1:]:
            try:
                entry = page.entry(content | {"kind": "explain"}, "odd.json", "odd.json")
            except BadInput as error:
                assert str(error).startswith("in odd.json, ")
                continue
            for chart in (chart for block in entry.section.blocks for chart in block.charts):
                json.dumps(page.plot.figure(chart, x_title=True), allow_nan=False)


@needs_chromium
def test_the_page_draws_every_figure(report, found):  # noqa: F811
    result = found[0]
    tab = report(result)
    curves = [curve["counter"] for curve in result["dependence"]]
    assert charts(tab) == ["By shuffling", "By splits", *curves, "Workloads", "Error", "Each workload"]
    assert tab.locator(".hm image").count() == 2
    assert f"Error of the forest measured {errors(result)['forest']:.1f}%" in headlines(tab)
    bars = tab.locator(".plot").first
    assert bars.locator(".textpoint").all_text_contents() == [counter["counter"] for counter in result["counters"]]
    rises = [counter["shuffle_rise_pct"] for counter in result["counters"]]
    assert bars.evaluate("(plot) => plot.data[0].x") == pytest.approx(rises)
    assert "step" in tab.locator(".xtitle").all_text_contents()  # with no empty brackets for a unit
    leaves = tab.locator(".tree p:only-child small").all_inner_texts()
    assert sum(int(leaf.split()[0]) for leaf in leaves) == len(result["workloads"])
    tab.set_viewport_size({"width": 360, "height": 700})
    fits(tab)


@needs_chromium
def test_names_on_the_page_stay_text(report, untidy):  # noqa: F811
    tab = report(json.loads(json.dumps(untidy[0]).replace("widgets", json.dumps(MARKUP)[1:-1])))
    for bar_or_dot in (tab.locator(".plot").first, tab.locator(".column .plot")):
        bar_or_dot.evaluate("(plot) => Plotly.Fx.hover(plot, [{curveNumber: 0, pointNumber: 0}])")
        assert MARKUP[:45] in bar_or_dot.locator(".hovertext").text_content()
    assert tab.locator("img, main a").count() == 0
    for place in (".notes li", ".tree p", "figcaption b", ".xtitle", ".textpoint"):
        assert any(MARKUP[:30] in text for text in tab.locator(place).all_text_contents())
