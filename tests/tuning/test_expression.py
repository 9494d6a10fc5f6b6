"""Expressions and spaces, against Python's own arithmetic."""

import itertools
import math
import operator
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattsmith.core.errors import BadInput
from wattsmith.tuning import space as spaces
from wattsmith.tuning.expression import Expression
from wattsmith.tuning.search.moves import Moves
from wattsmith.tuning.space import build

BINARY = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "&": operator.and_,
}


def joined(parts):
    """An expression's text, and a function that computes it as Python does."""
    sign, (left, first), (right, second) = parts
    compute = {
        "and": lambda scope: first(scope) and second(scope),
        "or": lambda scope: first(scope) or second(scope),
        "or not": lambda scope: first(scope) or not second(scope),
        "if a else": lambda scope: first(scope) if scope["a"] else second(scope),
    }.get(sign, lambda scope: BINARY[sign](first(scope), second(scope)))
    return f"({left} {sign} {right})", compute


LEAVES = st.sampled_from("abc").map(lambda name: (name, operator.itemgetter(name))) | st.integers(-3, 9).map(
    lambda number: (f"({number})", lambda _: number)
)
SIGNS = st.sampled_from([*BINARY, "and", "or", "or not", "if a else"])
EXPRESSIONS = st.recursive(LEAVES, lambda inner: st.tuples(SIGNS, inner, inner).map(joined), max_leaves=8)
PARAMETERS = {"a": [0, 1, 2, 4], "b": [-2, 0, 3], "c": [1, 5, 8], "d": [7, 9]}


def python(compute, scope):
    try:
        return compute(scope)
    except ZeroDivisionError:
        return math.nan


def configs(space):
    return [space.config(row) for row in range(len(space))]


def built(parameters, *constraints):
    return build(parameters, [Expression(text, parameters, "a constraint") for text in constraints], {}, "the spec")


@given(EXPRESSIONS, st.tuples(*[st.integers(-4, 9)] * 3))
def test_it_computes_what_python_does(expression, values):
    (text, compute), scope = expression, dict(zip("abc", values, strict=True))
    assert Expression(text, "abc", "it").numbers(scope) == pytest.approx(python(compute, scope) + 0, nan_ok=True)


@given(st.lists(EXPRESSIONS, max_size=3))
def test_a_space_holds_exactly_what_its_constraints_allow(constraints):
    every = [dict(zip(PARAMETERS, values, strict=True)) for values in itertools.product(*PARAMETERS.values())]
    allowed = [one for one in every if all(abs(python(compute, one)) > 0 for _, compute in constraints)]
    if allowed:
        assert configs(built(PARAMETERS, *(text for text, _ in constraints))) == allowed
    else:
        with pytest.raises(BadInput, match="no configuration is left"):
            built(PARAMETERS, *(text for text, _ in constraints))


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("[1, 2] + list(range(32, 96+1, 32))", [1, 2, 32, 64, 96]),
        ("[2**i for i in range(0, 6) if i % 2]", [2, 8, 32]),
        ("[1 << i for i in (1, 4)]", [2, 16]),
        ("[i / 2 for i in range(3)]", [0.0, 0.5, 1.0]),
        ("[int(8 / i) for i in (1, 2) if i / 2 < 2] + [-1, 0.5]", [8, 4, -1, 0.5]),
        ("[-i for i in (1.0, 2.0)] + [sqrt(4)]", [-1.0, -2.0, 2.0]),
        ("[-1, max(2, 3), ceil(sqrt(17))]", [-1, 3, 5]),
        ("['float', \"float4\", True, 1.0]", ["float", "float4", True, 1.0]),
    ],
)
def test_lists_keep_their_types(text, items):
    assert repr(Expression(text, [], "it").items({})) == repr(items)


def test_texts_chains_and_membership():
    space = built(
        {"kind": ["float4", "float"], "x": [4, 2, 1, 2], "y": [1, 2, 3]},
        "kind == 'float' or x in (1, 2)",
        "2 <= x * y < 6",
        "(x, y) not in [(1, 3), (2, 1)]",
    )
    pairs = [(1, 2), (2, 2)]
    assert [tuple(one.values()) for one in configs(space)] == [
        *(("float4", *pair) for pair in pairs),
        *(("float", *pair) for pair in (*pairs, (4, 1))),
    ]


def test_a_move_stays_inside_the_space():
    space = built({"x": [1, 2, 3], "y": [1, 2]}, "x * y < 6")
    rows = np.arange(len(space))
    moves = Moves(space)
    (one_up,) = np.flatnonzero((moves.parameters == 1) & (moves.steps == 1))
    assert moves.targets(rows)[:, one_up].tolist() == [1, -1, 3, -1, -1]
    assert [space.row(config) for config in configs(space)] == rows.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').system('true')",
        "().__class__.__bases__[0].__subclasses__()",
        "open('x', 'w')",
        "(lambda: 1)()",
        "(x := 1)",
        "f'{x}'",
        "[x for x in range(9) for y in range(9)]",
        "max(*[1, 2])",
        "max([1], key=abs)",
        "range(10**12)",
        "range(10**30)",
        "[0] * 10**9",
        "'a' * 10**9",
        "[range(9999) for x in range(9999)]",
        "[max(range(x)) for x in range(9999)]",
        "range(9999) + range(9999)",
        "-" * 5000 + "1",
        "(" * 4000 + ")" * 4000,
        "1" * 5000,
        "1 +" * 5000,
        "x ^ 2",
        "x && x",
        "y",
        "\0",
        "1j",
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_what_is_not_arithmetic_is_refused(text):
    with pytest.raises(BadInput, match=r"^it, `"):
        Expression(text, ["x"], "it").items({"x": 1})


def test_a_tower_of_powers_has_no_value():
    assert np.isnan(Expression("9**9**9**9", [], "it").numbers({}))


@pytest.mark.parametrize(
    ("sizes", "constraints"),
    [([1000] * 3, []), ([1000] * 4, ["p0 * p1 * p2 * p3 > 0"]), ([1000] * 7, ["p0 == 0"]), ([2] * 65, [])],
)
def test_a_space_past_a_limit_is_refused(sizes, constraints):
    with pytest.raises(BadInput, match=r"too many configurations|1 to 64"):
        built({f"p{at}": range(size) for at, size in enumerate(sizes)}, *constraints)


def test_constraints_may_cut_a_vast_product_down():
    parameters = {f"p{at}": range(1000) for at in range(6)}
    assert len(built(parameters, *(f"p{at} == p{at + 1}" for at in range(5)))) == 1000


def test_a_comment_swallows_no_later_line():
    assert len(built(PARAMETERS, "\n  (a > 2  # why\n\n  and b > 0)\n  and c == 1\n")) == 2
    with pytest.raises(BadInput, match="cannot be read"):
        built(PARAMETERS, "a > 2  # why\n and b > 0")


@pytest.mark.parametrize(
    "text", ["max([c * i for i in (3, 2, 1)]) < 9", "a in [max([i * j for j in (1, 2)]) for i in (2, 1)]"]
)
def test_a_for_is_never_paired_off_with_something_else_that_varies(text):
    with pytest.raises(BadInput, match="which varies"):
        built(PARAMETERS, text)


def test_a_long_constraint_is_judged_in_parts(monkeypatch):
    monkeypatch.setattr(spaces, "MAX_HELD", 2**20)
    tracemalloc.start()
    try:
        space = built({"x": range(300), "y": range(300)}, f"max({'x + y, ' * 100}) == 299")
        assert len(space) == 300 and tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()
