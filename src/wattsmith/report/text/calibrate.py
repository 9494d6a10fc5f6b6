"""The result of `calibrate` as text."""

import math

from wattsmith.core import words
from wattsmith.core.text import shown
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.report.text.trials import paragraphs
from wattsmith.results.calibrate import CalibrateResult

MAX_ROWS = 20


def calibrate_lines(result: CalibrateResult) -> list[str]:
    origin = f" from {result['source']}" if result["source"] else ""
    clocks = ", ".join(map(str, result["clocks_mhz"]))
    rows = [
        ("GPU", f"{shown(result['gpu'] or 'unknown')}, {result['basis']}{origin}"),
        ("work", result["work"]),
        ("fit", f"off by {result['error_pct']:.2f}% on average"),
        ("ridge", f"{result['ridge_mhz']} MHz" if result["ridge_mhz"] else "not within this sweep"),
        ("best", f"{result['best_mhz']} MHz, for work that the core bounds"),
        ("to tune", f"{clocks} MHz, of {result['offered_count']:,} clocks"),
        ("kept", "for `wattsmith tune` on this GPU" if result["kept"] else "no"),
    ]
    table = [("asked MHz", "ran at", "W", "fitted W", "")]
    for one in result["points"][:: math.ceil(len(result["points"]) / MAX_ROWS)]:
        read, fitted = words.figure(one["power_w"] or 0), words.figure(one["fitted_w"])
        remark = "" if one["reached"] else "not reached"
        table.append((str(one["core_mhz"]), str(one["achieved_mhz"] or ""), read, fitted, remark))
    return paragraphs(run.table(rows), aligned(table, text=(4,)), result["notes"])
