"""One row a workload: its counters and its power at the default setting."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import linregress

from wattsmith.core.arrays import Array, Indices, Mask
from wattsmith.core.default import default_point
from wattsmith.core.errors import BadInput
from wattsmith.core.setting import Setting
from wattsmith.core.sweep import Sweep, SweepPoint, SweptWorkload, require
from wattsmith.core.text import listed
from wattsmith.core.words import counted
from wattsmith.models.vocabulary import MEANINGS, SHARES, features

MIN_PROGRAMS = 5
MAX_COUNTERS, MAX_CELLS = 300, 200_000
MAX_VALUE = 1e29  # a result holds nothing larger
COUNTS = re.compile(r"inst_.*|flop_count_.*|.*(_transactions|_executed|_issued|\.sum)")  # in nvprof and Nsight Compute
# These say how work is done and not how much, so they cost no energy of their own.
SHARES_OF_WORK = frozenset({"active_lanes", "uniform_branches", "l1_hits", "texture_hits"})
RATIOS = SHARES_OF_WORK | {"load_sectors", "store_sectors", "shared_load_conflicts", "shared_store_conflicts"}


@dataclass(frozen=True)
class CounterColumn:
    name: str
    meaning: str
    unit: str | None
    scale: float  # from the table's figures to `unit`


@dataclass(frozen=True)
class PowerTable:
    counters: Sequence[CounterColumn]
    x: Array  # each column over its largest size, since trees work in single precision. NaN is missing
    power_w: Array
    programs: Indices  # each row's, as a number

    def take(self, rows: Mask) -> "PowerTable":
        return replace(self, x=self.x[rows], power_w=self.power_w[rows], programs=self.programs[rows])

    @property
    def medians(self) -> Array:
        return np.asarray(np.nanmedian(np.where(np.isnan(self.x).all(axis=0), 0, self.x), axis=0))

    def filled(self, medians: Array) -> "PowerTable":
        return replace(self, x=np.where(np.isnan(self.x), medians, self.x))


def tabulate(
    sweep: Sweep, default: Setting | None
) -> tuple[PowerTable, list[tuple[SweptWorkload, SweepPoint]], list[str]]:
    """The table, where each of its rows came from, and notes on what was left out."""
    # By name, so that the order of a file's rows changes nothing.
    every = [(one, default_point(sweep, one, default)) for one in sorted(sweep.workloads, key=lambda one: one.name)]
    rows = [(workload, point) for workload, point in every if point.power_w and features(point)]
    if not rows:
        require(sweep, "power_w", "counters", points=[point for _, point in every])
        raise BadInput(f"{sweep.name} has no counter that can be used by itself. Add time_s, which makes counts rates.")
    apps, programs = np.unique([workload.app for workload, _ in rows], return_inverse=True)
    if len(apps) < MIN_PROGRAMS:
        raise BadInput(
            f"{sweep.name} has power and counters for {counted(len(apps), 'program')} "
            f"({listed(apps.tolist())}), and an explanation needs at least {MIN_PROGRAMS}. "
            "Sweep more programs, or tell them apart in the column app."
        )
    power_w = np.array([point.power_w for _, point in rows], float)
    if _constant(power_w):
        raise BadInput(f"in {sweep.name}, power_w is the same for every workload. Check that it was measured.")

    kept = {workload.name for workload, _ in rows}
    lacking = [workload.name for workload, _ in every if workload.name not in kept]
    counters, x, remarks = _columns(sweep.name, [point for _, point in rows])
    remarks = {"Left out for lack of power or counters": lacking, **remarks}
    notes = [f"{remark}: {listed(names)}." for remark, names in remarks.items() if names]
    return PowerTable(counters, x, power_w, programs), rows, notes


def _columns(
    source: str, points: Sequence[SweepPoint]
) -> tuple[list[CounterColumn], Array, Mapping[str, Sequence[str]]]:
    rows = [features(point) for point in points]
    names = sorted({name for row in rows for name in row})
    if len(names) > (max_count := min(MAX_COUNTERS, MAX_CELLS // len(rows))):
        raise BadInput(
            f"{source} has {len(names):,} counters, and the limit for {len(rows):,} workloads is {max_count}. "
            "Remove some columns."
        )
    time_s = np.array([point.time_s or np.nan for point in points])
    counters, columns, sparse, constant, counts, gappy = [], [], [], [], [], []
    for name in names:
        values = np.array([row.get(name, np.nan) for row in rows])
        values[~(abs(values) < MAX_VALUE)] = np.nan
        is_count = name not in MEANINGS and _is_count(name, values, time_s)
        if is_count:
            values = np.minimum(values / time_s, MAX_VALUE)
        known = values[~np.isnan(values)]
        if 2 * len(known) < len(values):
            sparse.append(name)
        elif _constant(known):
            constant.append(name)
        else:
            if is_count:
                counts.append(name)
            if len(known) < len(values):
                gappy.append(name)
            size = float(abs(known).max())
            unit = "/s" if is_count else _unit(name)
            counters.append(CounterColumn(name, MEANINGS.get(name, name), unit, size * (100 if unit == "%" else 1)))
            columns.append(values / size)
    if not counters:
        raise BadInput(
            f"{source} has no counter that is recorded for half of its workloads and differs between them "
            f"(it has {listed(names)}). Add counter_* columns that do."
        )
    remarks = {
        "Left out as missing for most workloads": sparse,
        "Left out as constant": constant,
        "Taken for counts, and divided by time_s": counts,
        "Missing cells take their column's median": gappy,
    }
    return counters, np.column_stack(columns), remarks


def _constant(values: Array) -> bool:
    return bool(np.ptp(values) <= 1e-6 * abs(values).max())


def _is_count(name: str, values: Array, time_s: Array) -> bool:
    """Across workloads, a count grows in step with run time and a rate does not. Power has no say in this."""
    both = (values > 0) & (time_s > 0)
    if both.sum() < MIN_PROGRAMS or values[both].max() <= 100 or _constant(time_s[both]):
        return False
    line = linregress(np.log(time_s[both]), np.log(values[both]))
    return bool(COUNTS.fullmatch(name) or line.slope > max(0.5, 3 * line.stderr))


def _unit(name: str) -> str | None:
    if name in SHARES | SHARES_OF_WORK:
        return "%"
    return next((unit for end, unit in (("_gb_s", "GB/s"), ("_g_s", "G/s")) if name.endswith(end)), None)
