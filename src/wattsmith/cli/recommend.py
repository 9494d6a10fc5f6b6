"""`recommend`: its options, and its result as text."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence

from wattsmith.cli.values import add_goal_options, add_host_option, clocks
from wattsmith.core import words
from wattsmith.core.objective import Metric, Objective
from wattsmith.core.text import listed, shown
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.store.result import Result

DEFAULT_FROM = {"option": "from --default", "as_found": "the row with no setting", "highest": "the highest setting"}
STAYS = {
    "nothing_to_save": "nothing to save within the limit",
    "within_noise": "any gain is within the noise",
    "one_row": "no other setting was measured",
}
ABOVE = (
    "A setting above the default is overclocking. The GPU may refuse it or be unstable, and `wattsmith run` never "
    "goes above the settings that it finds."
)


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sweep", metavar="SWEEP.csv", help="time and energy by workload and setting; - reads standard input")
    add_goal_options(parser)
    add_host_option(parser)
    add("--default", type=clocks, metavar="CORE[/MEM]", help="the row to compare with (default: as found, or highest)")
    add("--workload", metavar="NAME", help="only this one, with its whole front")


def perform(options: Namespace) -> tuple[Result, list[str]]:
    from wattsmith.commands.recommend import recommend

    objective = Objective(Metric(options.objective), options.max_slowdown / 100, options.host_watts)
    result = recommend(options.sweep, objective, options.default, options.workload)
    return result, _lines(result)


def _lines(result: Result) -> list[str]:
    workloads = [{**one, "workload": shown(one["workload"])} for one in result["workloads"]]
    count = f"{len(workloads):,} workload{'s' * (len(workloads) > 1)}"
    host = f", counting {result['host_w']:g} W of host" if result["host_w"] else ""
    goal = result["objective"] if result["objective"] == "energy" else result["objective"].upper()
    basis = "simulated" if result["simulated"] else "measured"
    head = [
        ("sweep", f"{result['sweep']}: {count}, {basis}" + (f" on {shown(result['gpu'])}" if result["gpu"] else "")),
        ("goal", f"least {goal} within {result['max_slowdown_pct']:g}% slowdown{host}"),
        ("default", _defaults(workloads)),
    ]
    rows = [(one["workload"], *_cells(one), _remark(one)) for one in workloads]
    parts = [run.table(head), _grid(("workload", "setting"), rows)]
    if len(workloads) == 1:
        parts.append(_front(workloads[0]))
    parts += _commands(workloads)
    parts.append([*result["notes"], *([ABOVE] if any(one["above_default"] for one in workloads) else [])])
    return [line for part in parts if part for line in ("", *part)][1:]


def _defaults(workloads: Sequence[Result]) -> str:
    taken = Counter((words.setting(one["default"]["setting"]), one["default_from"]) for one in workloads)
    said = [
        f"{setting} ({DEFAULT_FROM[why]})" + f" for {count:,}" * (len(taken) > 1)
        for (setting, why), count in taken.most_common()
    ]
    guessed = any(why == "highest" for _, why in taken)
    return "; ".join(said) + "; --default names another" * guessed


def _cells(row: Result) -> tuple[str, ...]:
    cells = [words.setting(row["setting"])]
    for figure in ("saved", "slowdown"):
        ends = row[f"{figure}_interval_pct"]
        cells += [f"{row[f'{figure}_pct']:z.1f}%", f"{ends[0]:z.1f} to {ends[1]:z.1f}" if ends and any(ends) else ""]
    return tuple(cells)


def _remark(workload: Result) -> str:
    if workload["verdict"] != "change":
        return f"stay at the default: {STAYS[workload['verdict']]}"
    return "above the default" if workload["above_default"] else ""


def _grid(names: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Text columns under `names`, then the figures, then a remark."""
    headings = (*names, "saved", "90% interval", "slowdown", "90% interval", "")
    return aligned([headings, *rows], text=(*range(len(names)), len(headings) - 1))


def _front(workload: Result) -> list[str]:
    marks = {workload["default"]["row"]: "default", workload["row"]: "chosen"}
    lines = _grid(("Pareto front",), [(*_cells(row), marks.get(row["row"], "")) for row in workload["front"]])
    if noise := workload["noise"]:
        basis = "the repeats" if noise["from"] == "repeats" else "the curve's roughness"
        lines.append(f"Noise, from {basis}: {noise['time_pct']:.2f}% in time and {noise['energy_pct']:.2f}% in energy.")
    if lucky := workload["passed_over"]:
        lines.append(
            f"{words.setting(lucky['setting'])} (row {lucky['row']}) measured {lucky['saved_pct']:z.1f}% saved at "
            f"{lucky['slowdown_pct']:z.1f}% slowdown, but the other rows do not bear that out. More repeats would tell."
        )
    return lines


def _commands(workloads: Sequence[Result]) -> list[list[str]]:
    groups: dict[tuple[str, ...], list[Result]] = {}
    for one in workloads:
        if line := one["commands"]["wattsmith"]:
            groups.setdefault((line, *one["commands"]["undo"]), []).append(one)
    parts = []
    for group in groups.values():
        commands, names = group[0]["commands"], [one["workload"] for one in group]
        rows = [
            ("one job", commands["wattsmith"]),
            ("Slurm", commands["srun"] or "has no option for a power limit"),
            ("GPU 0", " && ".join(commands["apply"])),
            ("undo", "; ".join(commands["undo"])),
        ]
        parts.append(
            [f"For {listed(names, 4)}:", *(f"  {line}" for line in run.table([row for row in rows if row[1]]))]
        )
    return parts
