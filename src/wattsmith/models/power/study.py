"""The whole explanation, as the keys of a result."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from wattsmith.core.sweep import Workload
from wattsmith.models.power import importance, learners, proximity
from wattsmith.models.power.dependence import Dependence, dependence
from wattsmith.models.power.forest import Forest, grow, outline, readable_tree
from wattsmith.models.power.table import Array, Table

Json = dict[str, Any]

TREES = 500
CURVES, PAIRED, SURFACES = 6, 5, 2  # curves for the leading counters; every pair of fewer is tried, and some are kept
NO_BETTER = 0.95  # of the mean's error
DRIVER_PCT, DRIVER_ERRORS = 5, 2  # shuffling a driver raises the error by this much, and by so many standard errors
INTERACTS = 0.15  # Friedman's H. A forest gives effects that only add up to about 0.12


def study(table: Table, workloads: Sequence[Workload]) -> Json:
    predicted_w = learners.held_out(table)
    errors = {model: learners.errors_pct(watts, table.power_w) for model, watts in predicted_w.items()}
    models = [
        {
            "model": model,
            "error_pct": float(errors[model].mean()),
            "error_interval_pct": _interval(errors[model], table),
            "rms_error_w": float(np.sqrt(np.mean((watts - table.power_w) ** 2))),
        }
        for model, watts in predicted_w.items()
    ]
    fold_count = len(learners.folds(table))
    table = table.filled(table.medians)
    forest = grow(table, TREES)
    useful = errors["forest"].mean() < NO_BETTER * errors["mean"].mean()
    order, counters, groups = _importance(forest, table, useful)
    drivers = {column for column, counter in zip(order, counters, strict=True) if counter["driver"]}
    places, map_shows = _map(forest, table, workloads)
    return {
        "program_count": len(np.unique(table.programs)),
        "fold_count": fold_count,
        "models": models,
        "forest_gain_interval_pct": _interval(errors["mean"] - errors["forest"], table),
        "counters": counters,
        "groups": groups,
        "dependence": [_curve(dependence(forest, table, [column], 20), table) for column in order[:CURVES]],
        "surfaces": _surfaces(forest, table, order[:PAIRED], drivers),
        "tree": outline(readable_tree(table), table),
        "map_shows_pct": 100 * map_shows,
        "workloads": [
            {
                "workload": workload.name,
                "app": workload.app,
                "power_w": float(table.power_w[row]),
                "forest_w": float(predicted_w["forest"][row]),
                "blend_w": float(predicted_w["blend"][row]),
                **places[row],
            }
            for row, workload in enumerate(workloads)
        ],
    }


def _interval(errors: Array, table: Table) -> list[float]:
    """For their mean, at 90%, by drawing programs again."""
    sums, sizes = np.bincount(table.programs, errors), np.bincount(table.programs)
    draws = np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))
    return [float(end) for end in np.quantile(sums[draws].sum(axis=1) / sizes[draws].sum(axis=1), [0.05, 0.95])]


def _importance(forest: Forest, table: Table, useful: bool) -> tuple[list[int], list[Json], list[Json]]:
    """The columns from the most important down, their counters, and the groups that move together."""
    count, alike = len(table.counters), importance.alike(table)
    rise, error = importance.by_shuffling(forest, table, [*([column] for column in range(count)), *alike])
    splits, ranks = importance.by_splits(forest), importance.ranks_in_halves(table)
    drives = useful & (rise > np.maximum(DRIVER_ERRORS * error, DRIVER_PCT))
    blend = learners.fit_all(table)["blend"]
    ends_w = [dependence(blend, table, [column], 2).power_w for column in range(count)]
    order = sorted(range(count), key=lambda column: -rise[column])
    counters = [
        {
            "counter": table.counters[column].name,
            "meaning": table.counters[column].meaning,
            "unit": table.counters[column].unit,
            "driver": bool(drives[column]),
            "shuffle_rise_pct": float(rise[column]),
            "shuffle_error_pct": float(error[column]),
            "split_importance": float(splits[column]),
            "first_pct": 100 * float(np.mean(ranks[:, column] == 0)),
            "top_three_pct": 100 * float(np.mean(ranks[:, column] < 3)),
            "blend_swing_w": float(ends_w[column][-1] - ends_w[column][0]),
        }
        for column in order
    ]
    groups = [
        {
            "counters": [table.counters[column].name for column in order if column in group],
            "shuffle_rise_pct": float(rise[at]),
        }
        for at, group in sorted(enumerate(alike, count), key=lambda placed: -rise[placed[0]])
    ]
    return order, counters, groups


def _curve(curve: Dependence, table: Table) -> Json:
    counter = table.counters[curve.columns[0]]
    x = curve.grids[0] * counter.scale
    return {"counter": counter.name, "x": x.tolist(), "power_w": curve.power_w.tolist()}


def _surfaces(forest: Forest, table: Table, columns: Sequence[int], drivers: set[int]) -> list[Json]:
    surfaces = []
    for pair in combinations(columns, 2):
        surface, (first, second) = dependence(forest, table, pair, 10), (table.counters[column] for column in pair)
        interaction_w, share = surface.interaction()
        surfaces.append(
            {
                "counters": [first.name, second.name],
                "x": (surface.grids[0] * first.scale).tolist(),
                "y": (surface.grids[1] * second.scale).tolist(),
                "rows": [{"power_w": row} for row in surface.power_w.T.tolist()],
                "interaction_w": interaction_w,
                "interacts": share > INTERACTS and drivers.issuperset(pair),
            }
        )
    return sorted(surfaces, key=lambda surface: (surface["interacts"], surface["interaction_w"]))[::-1][:SURFACES]


def _map(forest: Forest, table: Table, workloads: Sequence[Workload]) -> tuple[list[Json], float]:
    near = proximity.proximities(forest, table)
    places, shown = proximity.scaled(1 - near)
    return [
        {
            "x": float(x),
            "y": float(y),
            "nearest": workloads[nearest].name if nearness else None,
            "proximity": float(nearness),
            "isolated": bool(isolated),
        }
        for (x, y), nearest, nearness, isolated in zip(places, *proximity.neighbours(near, table), strict=True)
    ], shown
