"""Read a sweep file."""

import csv
from collections import defaultdict
from statistics import fmean

from wattsmith.core.setting import Setting
from wattsmith.core.sweep import Point, Sweep, Workload


def read_sweep(source: str) -> Sweep:
    groups: dict[tuple[str, str], dict[Setting, list[dict[str, str]]]] = defaultdict(lambda: defaultdict(list))
    with open(source, encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            if row.get("suspect") != "1":
                groups[row["workload"], row.get("app") or row["workload"]][_setting(row, "")].append(row)
    return Sweep(source, [Workload(*key, [_point(*one) for one in rows.items()]) for key, rows in groups.items()])


def _setting(row: dict[str, str], prefix: str) -> Setting:
    core, mem, limit = (float(row.get(prefix + key) or 0) for key in ("core_mhz", "mem_mhz", "power_limit_w"))
    return Setting(round(core) or None, round(mem) or None, limit or None)


def _point(setting: Setting, rows: list[dict[str, str]]) -> Point:
    def mean(key: str) -> float | None:
        values = [float(row[key]) for row in rows if row.get(key)]
        return fmean(values) if values else None

    counters = {key[8:]: value for key in rows[0] if key.startswith("counter_") and (value := mean(key)) is not None}
    repeats = [(float(row["time_s"]), float(row["energy_j"])) for row in rows if row["time_s"] and row["energy_j"]]
    achieved = _setting(rows[0], "achieved_")
    return Point(setting, mean("time_s"), mean("power_w"), mean("energy_j"), counters, achieved, repeats)
