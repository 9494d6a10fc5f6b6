"""Sweeps whose power follows a known law, among counters that have nothing to do with it."""

import csv

import numpy as np

INTERACTING = {"left", "right"}
DRIVERS = {"step", *INTERACTING}


def planted(seed, programs, law="mixed", decoys=7):
    """Two workloads a program, alike in their counters and in an offset that no counter explains."""
    random, rows = np.random.default_rng(seed), []
    names = ["step", "left", "right", *(f"decoy{at}" for at in range(decoys))]
    for program in range(programs):
        shared, offset_w = random.uniform(0, 1, len(names)), random.normal(0, 5)
        for variant in range(2):
            values = (shared + random.normal(0, 0.08, len(names))).clip(0, 1)
            step, left, right = values[:3]
            step_w = 60 / (1 + np.exp(-20 * (step - 0.5)))
            laws = {
                "mixed": step_w + 150 * left * right,
                "additive": step_w + 75 * (left + right),
                "noise": 8 * offset_w,
            }
            power_w = 180 + laws[law] + offset_w + random.normal(0, 3)
            row = {"workload": f"p{program}-{variant}", "app": f"p{program}", "core_mhz": 1400, "power_w": power_w}
            rows.append(row | {f"counter_{name}": value for name, value in zip(names, values, strict=True)})
    return rows


def write(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path
