"""What `sweep` says when it ends."""

import shlex

from wattsmith.core import words
from wattsmith.core.objective import Metric
from wattsmith.core.text import shown
from wattsmith.report.text.trials import as_argument
from wattsmith.results.sweep import SweepResult


def sweep_lines(result: SweepResult) -> list[str]:
    trials, path = result["trials"], result["file"]
    held = f"{shown(path, 4096)} holds {trials} trial{'' if trials == 1 else 's'} of {result['workload']}"
    if not result["finished"]:
        return [f"{held}. The same command goes on from there."] if trials else []
    lines = [f"{held}, {'simulated' if result['simulated'] else 'measured'} on {result['gpu']}:"]
    names = [words.setting(one["setting"], one["params"]) for one in result["settings"]]
    width = max(map(len, names), default=0)
    for name, one in zip(names, result["settings"], strict=True):
        line = f"  {name:{width}}  {words.duration(one['time_s']):>12} {words.joules(one['energy_j']):>8}"
        if one is not result["settings"][0]:
            line += f"  {one['saved_pct']:z5.1f}% saved  {one['slowdown_pct']:z5.1f}% slower"
        lines.append(line)
    if len(names) == 1:
        return lines
    if result["settings"][0]["params"]:
        lines.append(words.EQUAL_RUNS)
    command = ["wattsmith", "recommend", as_argument(path)]
    figures = {
        "--max-slowdown": result["max_slowdown_pct"],
        "--min-saving": result["min_saving_pct"],
        "--host-watts": result.get("host_w") or None,
    }
    command += [word for option, value in figures.items() if value is not None for word in (option, f"{value:g}")]
    if result["objective"] != Metric.ENERGY:
        command += ["--objective", result["objective"]]
    return [*lines, f"For the best of them, allowing for noise: {shown(shlex.join(command), 8192)}"]
