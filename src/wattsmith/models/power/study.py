"""The whole explanation, as the records of a result."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from wattsmith.core.arrays import Array
from wattsmith.core.sweep import SweptWorkload
from wattsmith.models.power import importance, learners, proximity
from wattsmith.models.power.dependence import Dependence, dependence
from wattsmith.models.power.forest import Forest, grow, outline, readable_tree
from wattsmith.models.power.table import PowerTable
from wattsmith.results.base import Interval
from wattsmith.results.explain import CounterGroup, CounterImportance, DependenceCurve, DependenceSurface, PowerStudy

TREES = 500
CURVES, PAIRED, SURFACES = 6, 5, 2  # curves for the leading counters; every pair of fewer is tried, and some are kept
NO_BETTER = 0.95  # of the mean's error
DRIVER_PCT, DRIVER_ERRORS = 5, 2  # shuffling a driver raises the error by this much, and by so many standard errors
INTERACTS = 0.15  # Friedman's H. A forest gives effects that only add up to about 0.12


def study(table: PowerTable, workloads: Sequence[SweptWorkload]) -> PowerStudy:
    predicted_w = learners.held_out(table)
    errors = {model: learners.errors_pct(watts, table.power_w) for model, watts in predicted_w.items()}
    fold_count = len(learners.folds(table))
    table = table.filled(table.medians)
    forest = grow(table, TREES)
    useful = errors["forest"].mean() < NO_BETTER * errors["mean"].mean()
    order, counters, groups = _importance(forest, table, useful)
    drivers = {column for column, counter in zip(order, counters, strict=True) if counter["driver"]}
    near = proximity.proximities(forest, table)
    places, map_shows = proximity.scaled(1 - near)
    nearest, nearness, isolated = proximity.neighbours(near, table)
    return {
        "program_count": len(np.unique(table.programs)),
        "fold_count": fold_count,
        "models": [
            {
                "model": model,
                "error_pct": float(errors[model].mean()),
                "error_interval_pct": _interval(errors[model], table),
                "rms_error_w": float(np.sqrt(np.mean((watts - table.power_w) ** 2))),
            }
            for model, watts in predicted_w.items()
        ],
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
                "x": float(places[row, 0]),
                "y": float(places[row, 1]),
                "nearest": workloads[nearest[row]].name if nearness[row] else None,
                "proximity": float(nearness[row]),
                "isolated": bool(isolated[row]),
            }
            for row, workload in enumerate(workloads)
        ],
    }


def _interval(errors: Array, table: PowerTable) -> Interval:
    """For their mean, at 90%, by bootstrapping programs."""
    sums, sizes = np.bincount(table.programs, errors), np.bincount(table.programs)
    draws = np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))
    low, high = np.quantile(sums[draws].sum(axis=1) / sizes[draws].sum(axis=1), [0.05, 0.95]).tolist()
    return low, high


def _importance(
    forest: Forest, table: PowerTable, useful: bool
) -> tuple[list[int], list[CounterImportance], list[CounterGroup]]:
    """The columns from the most important down, their counters, and the groups that move together."""
    count, alike = len(table.counters), importance.alike(table)
    rise, error = importance.by_shuffling(forest, table, [*([column] for column in range(count)), *alike])
    splits, ranks = importance.by_splits(forest), importance.ranks_in_halves(table)
    drives = useful & (rise > np.maximum(DRIVER_ERRORS * error, DRIVER_PCT))
    blend = learners.fit_all(table)["blend"]
    ends_w = [dependence(blend, table, [column], 2).power_w for column in range(count)]
    order = sorted(range(count), key=lambda column: -rise[column])
    counters: list[CounterImportance] = [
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
    groups: list[CounterGroup] = [
        {
            "counters": [table.counters[column].name for column in order if column in group],
            "shuffle_rise_pct": float(rise[at]),
        }
        for at, group in sorted(enumerate(alike, count), key=lambda placed: -rise[placed[0]])
    ]
    return order, counters, groups


def _curve(curve: Dependence, table: PowerTable) -> DependenceCurve:
    counter = table.counters[curve.columns[0]]
    x = curve.grids[0] * counter.scale
    return {"counter": counter.name, "x": x.tolist(), "power_w": curve.power_w.tolist()}


def _surfaces(forest: Forest, table: PowerTable, columns: Sequence[int], drivers: set[int]) -> list[DependenceSurface]:
    surfaces: list[DependenceSurface] = []
    for pair in combinations(columns, 2):
        surface, (first, second) = dependence(forest, table, pair, 10), (table.counters[column] for column in pair)
        interaction_w, share = surface.interaction()
        surfaces.append(
            {
                "counters": (first.name, second.name),
                "x": (surface.grids[0] * first.scale).tolist(),
                "y": (surface.grids[1] * second.scale).tolist(),
                "rows": [{"power_w": row} for row in surface.power_w.T.tolist()],
                "interaction_w": interaction_w,
                "interacts": share > INTERACTS and drivers.issuperset(pair),
            }
        )
    return sorted(surfaces, key=lambda surface: (surface["interacts"], surface["interaction_w"]))[::-1][:SURFACES]
