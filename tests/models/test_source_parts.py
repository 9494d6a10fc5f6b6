"""The arithmetic and the files of models of source."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import SVR

from tests.commands.test_model import write
from tests.commands.test_source import SWEEP
from tests.support.machine import ROOT
from wattsmith.commands.model import train as command
from wattsmith.core.errors import BadInput
from wattsmith.models.source import shipped, svr
from wattsmith.models.source.fronts import Fronts
from wattsmith.models.source.terms import CLASSES, KNOWN, LOOPS, TALLIES, terms, usable
from wattsmith.models.stored import model_text, read_models

DATA = ROOT.parent / "shared" / "data"
FEATURES = dict.fromkeys(KNOWN, 0.0) | {"mem_gl": 0.2, "flt_mul": 0.8}
BALANCE_TIMES, SVR_TIMES = [1.742, 1.229, 1.919], [1.504, 1.15, 1.856]
FAMILIES = [usable(names) for names in (CLASSES, TALLIES, (*TALLIES, "global", "shared", "const"), (*CLASSES, *LOOPS))]


def test_fronts_are_judged_as_worked_by_hand():
    # Beside the default at (1, 1), three settings with these speedups and energies. The last was not measured.
    speedup, energy = np.array([0.8, 0.5, 0.4, np.nan]), np.array([0.8, 0.6, 1.5, np.nan])
    said = np.log([1.25, 2, 2.5, 3, 1.1, 1.2, 0.5, 0.1])
    fronts = Fronts.of(np.log([*1 / speedup, *energy]), said)
    assert (fronts.true, fronts.predicted, fronts.beats_default) == ([0, 1, 2], [0, 3], [False])
    assert fronts.coverage_difference == pytest.approx(0.8 * 0.2 + 0.5 * 0.2)
    assert fronts.gaps(0) == (0, 0) and fronts.gaps(-1) == pytest.approx((0.1, 0.9))
    assert fronts.excess[fronts.predicted[-1]] == pytest.approx(1.5)


@given(st.integers(0, 10_000))
def test_only_a_wrong_front_leaves_area_uncovered(seed):
    truth, said = np.random.default_rng(seed).normal(0, 0.5, (2, 20))
    assert Fronts.of(truth, truth).coverage_difference == 0 and Fronts.of(truth, said).coverage_difference > -1e-12


@settings(max_examples=5)
@given(st.integers(0, 10_000))
def test_the_linear_regressor_reaches_libsvms_optimum(seed):
    rng = np.random.default_rng(seed)
    rows = rng.random((30, 3))
    target = rows @ [0.5, -0.2, 0.1] + rng.normal(1, 0.2, 30)
    theirs = SVR(kernel="linear", C=svr.C, epsilon=svr.EPSILON).fit(rows, target)

    def loss(weights):
        outside = np.maximum(np.abs(rows @ weights[:-1] + weights[-1] - target) - svr.EPSILON, 0)
        return weights[:-1] @ weights[:-1] / 2 + svr.C * outside.sum()

    assert loss(svr._linear(rows, target)) <= 1.001 * loss(np.append(theirs.coef_, theirs.intercept_))


@given(st.sampled_from(FAMILIES), st.integers(0, 10_000), st.sampled_from([0, 1, 1e6]))
def test_more_arithmetic_never_lowers_the_balance_and_size_does_not_matter(names, seed, size):
    counts = np.random.default_rng(seed).integers(0, 50, len(names))
    features = dict(zip(names, size * counts, strict=True))
    more = {name: value + 10 * (name in ("fma", "flt_mul", "loop_flt_mul")) for name, value in features.items()}
    assert np.isfinite(terms(features, names)).all() and terms(more, names)[0] >= terms(features, names)[0]
    assert terms({name: 3 * value for name, value in features.items()}, names) == pytest.approx(terms(features, names))


def test_a_model_of_format_1_opens_whole_and_predicts_as_it_did():
    for name, times in (("source-model-1", BALANCE_TIMES), ("source-model-svr-1", SVR_TIMES)):
        path = ROOT / "tests" / "fixtures" / f"{name}.json"
        models, stored = read_models(path), json.loads(path.read_text())
        assert json.loads(model_text(*models)) | {"wattsmith": stored["wattsmith"]} == stored
        assert np.exp(models.of_source.predict(FEATURES).log_time) == pytest.approx(times, abs=1e-3)


@pytest.mark.parametrize("name", ["source-model-1", "source-model-svr-1"])
def test_a_model_with_any_part_damaged_is_refused_or_still_predicts(tmp_path, name):
    def damaged(value):
        yield from (None, "text", [], -1, 0, 1e300, float("nan"))
        if isinstance(value, dict):
            yield from (value | {key: wrong} for key in value for wrong in damaged(value[key]))
        elif isinstance(value, list):
            yield value[:-1]
            yield from ([wrong, *value[1:]] for wrong in damaged(value[0]))

    refused = 0
    for document in damaged(json.loads((ROOT / "tests" / "fixtures" / f"{name}.json").read_text())):
        (tmp_path / "model").write_text(json.dumps(document))
        try:
            assert np.isfinite(read_models(tmp_path / "model").of_source.predict(FEATURES, 100.0).interval).all()
        except BadInput:
            refused += 1
    assert refused > 200


def test_kernels_that_are_all_alike_still_give_a_model(tmp_path):
    rows = [row | {"workload": f"twin{at}"} for at in range(3) for row in SWEEP[:2]]
    for method in (None, "svr"):
        path = tmp_path / "model.json"
        path.write_text(command.train(write(tmp_path / "sweep.csv", rows), None, method, path, source_only=True)[1])
        prediction = read_models(path).of_source.predict(FEATURES, 500.0)
        assert np.exp(prediction.log_time) == pytest.approx([SWEEP[1]["time_s"] / SWEEP[0]["time_s"]], abs=0.02)


@pytest.mark.parametrize("name", shipped.NAMES)
def test_a_bundled_model_is_small_and_credited(name):
    model = read_models(shipped.path_of(name)).of_source
    assert model.gpu in shipped.FAMILIES and "measured by" in model.credit and not model.simulated
    assert not isinstance(model.method, svr.Svr) and shipped.path_of(name).stat().st_size < 30_000


def test_a_bundled_model_describes_its_cards_variants_and_no_other():
    cards = ["Tesla V100-SXM2-16GB", "Tesla V100S-PCIE-32GB", "GeForce GTX TITAN X", "NVIDIA TITAN Xp", "NVIDIA A100"]
    assert [[shipped.describes(gpu, card) for card in cards].count(True) for gpu in shipped.FAMILIES] == [2, 1]


@pytest.mark.skipif(not DATA.is_dir(), reason="the recorded data is not here")
def test_the_bundled_models_are_what_their_command_fits(tmp_path):
    subprocess.run([sys.executable, ROOT / "benchmarks" / "fit_source.py", DATA, "--output", tmp_path], check=True)
    for name in shipped.NAMES:
        bundled, fitted = (read_models(folder / f"{name}.json").of_source for folder in (shipped.FOLDER, tmp_path))
        assert bundled.errors_pct == pytest.approx(fitted.errors_pct, abs=0.01)
        assert bundled.method.times == pytest.approx(fitted.method.times, abs=1e-3)
