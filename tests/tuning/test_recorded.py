"""Recorded spaces in the T4 format. `tune --replay` tests the rest of their reader."""

import json

import pytest

from wattsmith.core.errors import BadInput
from wattsmith.tuning.recorded import read_recorded

RESULT = {"configuration": {"x": 1}, "measurements": [{"name": "time", "value": 2, "unit": "ms"}]}


def read(folder, *results):
    (folder / "t4.json").write_text(json.dumps({"results": results}))
    return read_recorded(str(folder / "t4.json"))


def test_energy_follows_its_unit(tmp_path):
    measurements = [*RESULT["measurements"], {"name": "energy", "value": 500, "unit": "mJ"}]
    (outcome,) = read(tmp_path, RESULT | {"measurements": measurements}).outcomes
    assert (outcome.time_s, outcome.energy_j, outcome.power_w) == pytest.approx((0.002, 0.5, 250))


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({}, "results[1].configuration is missing"),
        (RESULT | {"times": 3}, "results[1].times should be an object"),
        (RESULT | {"measurements": [2]}, "results[1].measurements[0] should be an object"),
        (RESULT | {"invalidity": "odd"}, 'result 2 has the invalidity "odd"'),
        (RESULT | {"measurements": [{"name": "time", "value": 2, "unit": "h"}]}, "result 2 has its time in an unknown"),
    ],
)
def test_a_mistake_is_named(tmp_path, second, cause):
    with pytest.raises(BadInput) as error:
        read(tmp_path, RESULT, second)
    assert cause in str(error.value)
