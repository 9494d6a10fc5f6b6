"""The tuner's strategies: what each owes, and that those which learn do learn."""

from itertools import islice

import numpy as np
import pytest

from wattsmith.tuning.expression import Expression
from wattsmith.tuning.search.moves import Moves
from wattsmith.tuning.search.strategies import STRATEGIES
from wattsmith.tuning.space import build

POWERS = [1, 2, 4, 8, 16, 32, 64]


def space_of(*constraints, **parameters):
    return build(parameters, [Expression(text, parameters, "a test") for text in constraints], {}, "a test")


def search(name, space, cost, count=None, seed=0):
    """`cost` is an array by row, or a function of all the rows so far."""
    rows = []

    def seen():
        so_far = np.array(rows, np.int64)
        return so_far, cost(so_far) if callable(cost) else cost[so_far]

    for row in islice(STRATEGIES[name](space, np.random.default_rng(seed), seen), count):
        rows.append(row)
    return rows


def mean_best(name, space, costs, count, seeds=4):
    return np.mean([np.nanmin(costs[search(name, space, costs, count, seed)]) for seed in range(seeds)])


SPACES = {
    "one row": space_of(x=[1]),
    "two rows": space_of(x=[1], on=[False, True]),
    "one parameter": space_of(x=range(-5, 15)),
    "text": space_of(layout=["row", "column", "tiled"], kind=["half", 32], fixed=["yes"], unroll=[0, 1, 2]),
    "many words": space_of(variant=[f"v{at}" for at in range(40)]),
    "constrained": space_of("8 <= x * y <= 64", x=POWERS, y=[1, 2, 3, 4, 6], fixed=[32]),
    "no neighbours": space_of("x == y", x=range(1, 13), y=range(1, 13)),
    "close values": space_of(x=[10**15 + at for at in range(6)], y=[1e-300, 1e300]),
}
COSTS = {
    "all fail": lambda rows: np.full(len(rows), np.nan),
    "most fail": lambda rows: np.where(rows % 7 == 3, rows, np.nan),
    "ties": lambda rows: np.zeros(len(rows)),
    "any sign and scale": lambda rows: np.array([-1e300, 1e-300, 0, np.inf, 1e300, -1])[rows % 6],
    "changing": lambda rows: np.sin(rows * len(rows)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", STRATEGIES)
class TestEveryStrategy:
    @pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
    def test_yields_every_row_once(self, name, space):
        rows = search(name, space, np.cos)
        assert sorted(rows) == list(range(len(space))) and {type(row) for row in rows} == {int}

    @pytest.mark.parametrize("cost", COSTS.values(), ids=COSTS)
    def test_takes_any_costs(self, name, cost):
        space = SPACES["constrained"]
        assert sorted(search(name, space, cost)) == list(range(len(space)))

    def test_repeats_itself_from_a_seed(self, name):
        space = space_of(x=POWERS, y=POWERS, clock=range(210, 1710, 15))
        first, again, other = (search(name, space, np.cos, 25, seed) for seed in (1, 1, 2))
        assert first == again and (first != other or name == "exhaustive")

    def test_starts_on_the_largest_space(self, name):
        space = space_of(x=range(1, 2001), y=range(1, 1001))
        assert len(set(search(name, space, np.cos, 15))) == 15


@pytest.mark.parametrize("name", ["surrogate", "local"])
def test_a_search_that_learns_beats_a_random_one(name):
    space = space_of(x=POWERS, y=POWERS, tile=range(1, 9), layout=["row", "column", "tiled"], pad=[0, 1])
    x, y, tile, layout, pad = map(space.column, space.parameters)
    costs = abs(np.log2(x / 16)) + abs(np.log2(y / 4)) + abs(tile - 3) / 2 + (layout != "column") + pad
    assert mean_best(name, space, costs, 50) < 0.3 * mean_best("random", space, costs, 50)


@pytest.mark.parametrize("name", ["surrogate", "local"])
def test_only_the_order_of_costs_matters(name):
    space = space_of(x=POWERS, y=POWERS, tile=range(1, 9))
    times = np.random.default_rng(0).uniform(1, 9, len(space))
    assert search(name, space, times, 30) == search(name, space, -1e12 / times, 30)


@pytest.mark.parametrize("name", ["surrogate", "local"])
def test_the_best_of_a_hundred_clocks_is_found_with_the_code(name):
    space = space_of(x=POWERS, y=POWERS, clock=range(210, 1710, 15))
    x, y, clock = map(space.column, space.parameters)
    costs = abs(np.log2(x / 16)) + abs(np.log2(y / 4)) + ((clock - 1005) / 300) ** 2
    assert mean_best(name, space, costs, 70) < 0.05


def test_the_surrogate_avoids_a_region_that_fails():
    space = space_of(x=range(1, 21), y=range(1, 21), z=range(1, 11))
    fails = space.column("x") + space.column("y") > 18
    costs = np.where(fails, np.nan, np.random.default_rng(0).random(len(space)))
    failed = [fails[search("surrogate", space, costs, 60, seed)[20:]].mean() for seed in range(3)]
    assert fails.mean() > 0.6 and np.mean(failed) < 0.25


def test_the_surrogate_follows_a_product_that_no_single_change_keeps():
    space = space_of(x=POWERS, y=POWERS, a=POWERS, b=POWERS)
    x, y, a, b = (np.log2(space.column(name)) for name in space.parameters)
    costs = abs(x + y - 7) + abs(a - b - 1) + 0.1 * (abs(x - 5) + abs(a - 3))
    assert mean_best("surrogate", space, costs, 50) < 0.5 * mean_best("local", space, costs, 50)


def test_the_surrogate_goes_on_past_what_its_model_holds():
    space = space_of(x=range(15), y=range(14))
    assert sorted(search("surrogate", space, np.cos)) == list(range(len(space)))


def test_moves_change_one_parameter_and_stay_in_the_space():
    space = SPACES["constrained"]
    for row in range(len(space)):
        differing = (space.codes != space.codes[row]).sum(1)
        assert sorted(Moves(space).around(np.array([row]))) == np.flatnonzero(differing == 1).tolist()
