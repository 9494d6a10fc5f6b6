"""Every tuned number of the governor is in its parameters, where it is marked and can be varied."""

import ast
import itertools
import re
from pathlib import Path
from typing import get_type_hints

import pytest

from tests.support.simulated import MIXED, govern_with
from wattsmith.governor import params
from wattsmith.governor.params import DEFAULTS, vary

SOURCE = Path(params.__file__)
OTHERS = [path for path in SOURCE.parent.glob("*.py") if path != SOURCE]
TOPICS = {name: topic for name, topic in DEFAULTS._asdict().items() if name != "signals"}
# Mathematical constants, the format of results, and the knots that stored profiles refer to.
CONSTANTS = {"Z90", "(_CDF_LINEAR, _CDF_CUBIC)", "(_PERCENT, _DIGITS)", "_KNOTS"}


@pytest.mark.parametrize("path", OTHERS, ids=lambda path: path.name)
def test_no_tuned_number_stands_anywhere_else(path):
    statements = [
        statement
        for statement in ast.parse(path.read_text()).body
        if not (isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) in CONSTANTS)
    ]
    numbers = [
        (node.lineno, node.value)
        for node in itertools.chain.from_iterable(map(ast.walk, statements))
        if isinstance(node, ast.Constant) and type(node.value) in (int, float)
    ]
    assert [(line, value) for line, value in numbers if value not in (0.5, 1, 2) and value > 1e-9] == []


@pytest.mark.parametrize("topic", TOPICS.values(), ids=TOPICS)
def test_each_parameter_is_marked_explained_and_used(topic):
    source, others = SOURCE.read_text(), "".join(path.read_text() for path in OTHERS)
    for name, hint in get_type_hints(type(topic), include_extras=True).items():
        assert getattr(hint, "__metadata__", None) in [("measured",), ("derived",), ("tuned",)], name
        assert re.search(rf"^    {name}: .*  # \(?\w|^    # .*\n    {name}: ", source, re.MULTILINE), name
        assert re.search(rf"\.{name}\b", others), name


def test_one_number_can_be_varied():
    def shortest_hold_s(params):
        trail = govern_with(params, MIXED, seconds=60).trail
        switches_s = [now[0] for before, now in itertools.pairwise(trail) if before[2] != now[2]]
        return min(later - earlier for earlier, later in itertools.pairwise(switches_s))

    assert shortest_hold_s(vary(DEFAULTS, "timing.min_hold_s", 4)) > 3.9 > 2.5 > shortest_hold_s(DEFAULTS)


def test_varying_changes_nothing_else_and_refuses_an_unknown_name():
    noisier = vary(DEFAULTS, "signals.pace.noise", 0.3)
    assert noisier.signals["pace"].noise == 0.3 and list(noisier.signals) == list(DEFAULTS.signals)
    assert vary(noisier, "signals.pace.noise", 0.03) == DEFAULTS
    with pytest.raises((ValueError, TypeError), match="min_hold"):
        vary(DEFAULTS, "timing.min_hold", 4)


def test_the_account_and_the_parameters_load_no_numpy(machine):
    code = """import json, sys, wattsmith.governor.account, wattsmith.governor.switching
print(json.dumps("numpy" in sys.modules))"""
    assert machine.python(code) is False
