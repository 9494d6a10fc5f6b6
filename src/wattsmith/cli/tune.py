"""`tune`: its options, and its result as text."""

import json
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from wattsmith.cli import paths, values
from wattsmith.cli.messages import say
from wattsmith.cli.values import number, whole
from wattsmith.core.errors import BadInput
from wattsmith.core.text import shown
from wattsmith.core.tuning import APPROACHES, COMPARISONS, STRATEGY_NAMES, config_text, value_text
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.store.result import Result

if TYPE_CHECKING:
    from wattsmith.commands.tune.search import Found
    from wattsmith.trials.testbed import Access

MAX_ROWS, MAX_LOG_LINES = 12, 20
OF_A_DEVICE = (
    *("device", "timeout", "sudo", "knobs", "energy", "as_found", "journal", "fresh", "model", "scheduler", "wait"),
    *values.LISTS.values(),
)


def add_direction_options(parser: ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group().add_argument
    either("--maximize", action="store_const", const=True, help="more of the metric is better, where that is not clear")
    either("--minimize", action="store_const", const=False, dest="maximize", help="less of it is better")


def add_device_options(parser: ArgumentParser, timeout_s: int = 60) -> None:
    add = parser.add_argument
    add("--device", metavar="D", help="its number, or a part of its name (default: the first GPU)")
    add("--timeout", type=number("s", 1e6), metavar="S", help=f"for one compilation or launch (default: {timeout_s})")
    values.add_knobs_option(parser, "the core clock, if that is safe")
    values.add_sudo_option(parser)


def access(options: Namespace) -> "Access":
    from wattsmith.trials.testbed import TIMEOUT_S, Access

    if options.timeout == 0:
        raise BadInput("--timeout 0 leaves no time for any variant. Give more seconds.")
    return Access(options.device, options.timeout or TIMEOUT_S, options.sudo, options.knobs)


def refuse_unused(options: Namespace, names: tuple[str, ...], because: str) -> None:
    if given := [name for name in names if getattr(options, name) not in (None, False)]:
        raise BadInput(f"{because} uses no device, so --{given[0].replace('_', '-')} cannot apply. Leave one out.")


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("spec", nargs="?", metavar="SPEC", help="the problem, in TOML or as T1")
    add("--replay", metavar="CACHE", help="search a Kernel Tuner cache, or T4 results, instead")
    add("--count", action="store_true", help="only count the spec's configurations")
    add("--objective", metavar="NAME", help="time (default), energy, edp, ed2p, power, front, or a metric")
    add_direction_options(parser)
    add("--max-slowdown", type=number("%", 1000), metavar="PCT", help="against the fastest trial (default: any)")
    add("--strategy", type=str.lower, choices=STRATEGY_NAMES, default="surrogate", help="default: surrogate")
    add("--budget", type=whole(1, 10**9), metavar="N", help="distinct trials (default: 100, or all if exhaustive)")
    add("--seed", type=whole(0, 10**17), default=0, metavar="S", help="of the search (default: 0)")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--approach", type=str.lower, choices=list(APPROACHES), default="joint", help="default: joint")
    either("--compare", type=str.lower, choices=list(COMPARISONS), help="follow each, with a budget of its own")
    add("--base-clock", type=whole(1, 99_999, "MHz"), metavar="MHZ", help="of code-then-clocks (default: the highest)")
    add("--calibration", metavar="FILE", help="a result of `calibrate`, or none (default: the one kept for this GPU)")
    add(
        "--model",
        metavar="MODEL",
        help="try only the clocks that this model predicts to be worth it for the kernel's source: "
        "a file of `model train`, or a bundled model's name",
    )
    add("--t4", metavar="FILE", help="also write the trials in the T4 format")
    add("--energy", action="store_true", help="measure energy even if the objective does not need it")
    add("--as-found", action="store_true", help="tune only the code, and change no setting")
    values.add_list_options(parser)
    add_device_options(parser)
    values.add_cluster_options(parser)
    add("--journal", metavar="FILE", help="keep trials here, and resume from it (default: in the state folder)")
    add("--fresh", action="store_true", help="measure again what the journal holds")


def perform(options: Namespace) -> tuple[Result, list[str]]:
    if (options.spec is None) == (options.replay is None) or (options.count and options.replay):
        raise BadInput("give either a SPEC to tune or count, or --replay CACHE. See `wattsmith tune --help`.")
    if options.count:
        from wattsmith.commands.tune.command import count
        from wattsmith.tuning.spec import domain_of, read_spec

        result = count(domain_of(read_spec(options.spec, whole=False)))
        return result, run.table([("problem", result["source"]), ("space", space_text(result))])
    found = _search(options)
    if options.t4:
        from wattsmith.tuning.t4 import as_t4

        text = json.dumps(as_t4(found.trials, found.goal, found.result["device"], found.result["kernel"]))
        paths.write(options, "--t4", text + "\n")
    lines = _lines(found.result)
    if options.fresh and not found.result["finished"]:
        lines.append("Leave out --fresh then, or it starts again.")
    return found.result, lines


def _search(options: Namespace) -> "Found":
    from wattsmith.commands.tune.command import Request, tune
    from wattsmith.commands.tune.replay import replay
    from wattsmith.commands.tune.search import Plan
    from wattsmith.tuning.spec import files_of, problem_of, read_spec

    plan = Plan(
        objective=options.objective,
        maximise=options.maximize,
        max_slowdown_pct=options.max_slowdown,
        strategy=options.strategy,
        budget=options.budget,
        seed=options.seed,
        approach=options.approach,
        compare=options.compare,
        base_mhz=options.base_clock,
        calibration=options.calibration,
    )
    if options.replay is not None:
        refuse_unused(options, OF_A_DEVICE, "--replay")
        return replay(options.replay, plan)
    spec, folder = read_spec(options.spec), Path(options.spec).parent
    problem = problem_of(spec, folder)
    outputs = {"--json": options.json, "--t4": options.t4, "--journal": options.journal}
    paths.keep_apart([str(folder / name) for name in files_of(spec)], "a file of the spec", outputs)
    journal = Path(options.journal) if options.journal else None
    request = Request(
        plan,
        access(options),
        values.wishes_of(options),
        energy=options.energy,
        as_found=options.as_found,
        journal=journal,
        fresh=options.fresh,
        model=options.model,
        cluster=values.cluster_of(options),
    )
    return tune(problem, request, say)


def space_text(result: Result) -> str:
    count = len(result["parameters"])
    return (
        f"{result['configuration_count']:,} configurations, of {result['combination_count']:,} "
        f"combinations of {count} parameter{'s' * (count > 1)}"
    )


def subject(result: Result) -> str:
    device = f" on {shown(result['device'])}" if result["device"] else ""
    return f"{shown(result['kernel'] or 'a kernel')} in {result['source']}, {result['basis']}{device}"


def _lines(result: Result) -> list[str]:
    varied = [one["name"] for one in result["parameters"] if len(one["values"]) > 1]
    trials, best, unit = result["evaluated"], result["best"], result["unit"] or result["objective"]
    failures = Counter(one["failure"] for one in trials if one["failure"])
    failed = f"; failed: {', '.join(f'{count:,} {kind}' for kind, count in failures.items())}" * bool(failures)
    resumed = f", {result['resumed_count']:,} from the journal" if result.get("resumed_count") else ""
    limit = "" if result["max_slowdown_pct"] is None else f", within {result['max_slowdown_pct']:g}% of the fastest"
    aim = "the front of time and energy" if result["objective"] == "front" else None
    rows = [
        ("kernel", subject(result)),
        ("space", space_text(result)),
        ("goal", f"{aim or ('most ' if result['maximize'] else 'least ') + shown(result['objective'])}{limit}"),
        ("trials", f"{len(trials):,} by {result['strategy']} search{resumed}{failed}"),
    ]
    if best:
        rows += [("best", config_text(best["config"], varied)), ("", _figures(best, result))]
    if best and best["config"] != result["fastest"]["config"]:
        saving = "" if best["saved_pct"] is None else f", and saves {best['saved_pct']:z.1f}% of its energy"
        rows += [("", f"{best['slowdown_pct']:.1f}% slower than the fastest{saving}")]
        rows += [("fastest", config_text(result["fastest"]["config"], varied))]
    if (optimum := result.get("optimum")) and (optimum["ratio"] or 0) >= 1:
        rows.append(
            ("optimum", f"{value_text(optimum['value'], unit)}; the best found is {optimum['ratio'] - 1:.2%} from it")
        )
    parts = [run.table(rows), _comparison(result, varied, unit), _front(result, varied), _remarks(result)]
    return [line for part in parts if part for line in ("", *part)][1:]


def _figures(one: Result, result: Result) -> str:
    error = f" ± {100 * one['time_error_s'] / one['time_s']:.1f}%" if one["time_error_s"] is not None else ""
    figures = [value_text(1000 * one["time_s"], "ms") + error]
    figures += [value_text(one[key], unit) for key, unit in (("energy_j", "J"), ("power_w", "W")) if one[key]]
    named = one["metrics"] if result["basis"] == "measured" else {}
    if result["unit"] not in ("ms", "J", "W"):
        named = named | {result["unit"] or result["objective"]: one["value"]}
    return ", ".join([*figures, *(value_text(value, name) for name, value in named.items())])


def _row(one: Result | None, varied: list[str]) -> tuple[str, ...]:
    if not one:
        return "", "", "nothing worked"
    saved = "" if one["saved_pct"] is None else f"{one['saved_pct']:z.1f}%"
    return f"{one['slowdown_pct']:.1f}%", saved, config_text(one["config"], varied)


def _comparison(result: Result, varied: list[str], unit: str) -> list[str]:
    rows = [
        (
            *(one["approach"], f"{one['trial_count']:,}", value_text(one["best"] and one["best"]["value"], "")),
            *(f"{one['ratio']:.3f}" if one["ratio"] else "", *_row(one["best"], varied)),
        )
        for one in result["comparison"]
    ]
    return aligned([("approach", "trials", shown(unit), "ratio", "slowdown", "saved", ""), *rows], text=(0, 6))


def _front(result: Result, varied: list[str]) -> list[str]:
    front = result["front"] * (result["objective"] == "front")
    some = (
        [front[round(at * (len(front) - 1) / (MAX_ROWS - 1))] for at in range(MAX_ROWS)]
        if len(front) > MAX_ROWS
        else front
    )
    rows = [(value_text(1000 * one["time_s"], ""), value_text(one["energy_j"], ""), *_row(one, varied)) for one in some]
    more = [f"--json has all {len(front):,}."] * (len(front) > MAX_ROWS)
    return aligned([("ms", "J", "slowdown", "saved", "the front"), *rows], text=(4,)) + more


def _remarks(result: Result) -> list[str]:
    remarks = list(result["notes"])
    if not result["finished"]:
        remarks.append("The search was stopped." + " The same command goes on from here." * bool(result.get("journal")))
    first = next((one for one in result["evaluated"] if one["failure"]), None)
    if not result["best"] and first:
        remarks.append(f"No configuration worked. The first to fail was {config_text(first['config'], ())}:")
        remarks += [f"  {shown(line.expandtabs(), 300)}" for line in first["reason"].splitlines()[:MAX_LOG_LINES]]
    elif not result["best"] and result["evaluated"]:
        remarks.append(f"{shown(result['objective'])} has no value for any trial. Check it for a division by zero.")
    return remarks
