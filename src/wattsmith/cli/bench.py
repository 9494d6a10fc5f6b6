"""`bench`: its options, and its results as text."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from wattsmith.cli import tune, values
from wattsmith.cli.messages import say
from wattsmith.core import words
from wattsmith.core.errors import BadInput
from wattsmith.core.text import shown
from wattsmith.core.tuning import first_error
from wattsmith.report.text import run
from wattsmith.report.text.columns import aligned
from wattsmith.store.result import Result

MAX_THREADS = 4096
OF_A_RUN = ("backend", "size", "seed", "seconds", "threads", "output", "device", "timeout", "knobs", "sudo")
OF_A_CLUSTER = ("scheduler", "wait")


def _counts(text: str) -> list[int]:
    return sorted(set(map(values.whole(1, MAX_THREADS), text.split(","))))


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("programs", nargs="*", metavar="PROGRAM", help="default: all")
    add("--list", action="store_true", help="only list the programs")
    add("--sources", metavar="FOLDER", help="only write their kernels there, as .cl and .cu files for `predict`")
    add("--backend", type=str.lower, choices=("opencl", "cuda", "openmp"), help="default: a GPU's, or else openmp")
    add("--size", type=str.lower, choices=("small", "light", "normal"), help="default: normal on a GPU, or else light")
    add("--seed", type=values.whole(0, 10**17), metavar="S", help="of the inputs (default: 0)")
    add("--seconds", type=values.number("s", 1e5), metavar="S", help="how long a measurement may take to settle")
    add("--threads", type=_counts, metavar="LIST", help="run OpenMP with each of these counts, as in 1,2,4")
    add("-o", "--output", metavar="SWEEP.csv", help="run at several clocks or limits, and add them to this sweep")
    values.add_list_options(parser)
    tune.add_device_options(parser, timeout_s=600)
    values.add_cluster_options(parser)
    add("--compare", nargs="+", metavar="RESULT", help="compare devices, from their --json files, instead")


def perform(options: Namespace) -> tuple[Result, list[str]]:
    if options.list:
        return _listed()
    if options.sources is not None:
        from wattsmith.commands.bench.command import write_sources

        result = write_sources(options.programs, Path(options.sources))
        return result, [shown(name, 4096) for name in result["files"]]
    if options.compare:
        from wattsmith.commands.bench.compare import compare

        if options.programs:
            raise BadInput("--compare takes every program that its results share. Name none.")
        tune.refuse_unused(options, (*OF_A_RUN, *OF_A_CLUSTER, *values.LISTS.values()), "--compare")
        result = compare(options.compare)
        return result, _compared(result)
    from wattsmith.commands.bench.command import TIMEOUT_S, Request, bench
    from wattsmith.kernels.base import Language

    wishes = values.wishes_of(options)
    if (wishes or options.knobs) and options.output is None:
        raise BadInput("clocks and limits are measured into a sweep file. Give -o SWEEP.csv.")
    request = Request(
        programs=options.programs,
        backend=options.backend and Language(options.backend),
        size=options.size,
        seed=options.seed or 0,
        seconds=options.seconds,
        access=replace(tune.access(options), timeout_s=options.timeout or TIMEOUT_S),
        threads=options.threads or (),
        sweep=None if options.output is None else Path(options.output),
        wishes=wishes,
        cluster=values.cluster_of(options),
    )
    result = bench(request, say)
    return result, _lines(result)


def _listed() -> tuple[Result, list[str]]:
    from wattsmith.store.result import new_result
    from wattsmith.suite import catalog

    programs = {name: catalog.load(name) for name in catalog.names()}
    rows = [{"program": name, "summary": one.SUMMARY, "sizes": one.SIZES} for name, one in programs.items()]
    lines = aligned([("program", "computes"), *((name, one.SUMMARY) for name, one in programs.items())], text=(0, 1))
    return new_result("programs", programs=rows), lines


def _figure(record: Result, key: str, scale: float = 1, unit: str = "", spread: bool = False) -> str:
    if record[key] is None:
        return ""
    error = record["spread_pct"][key] if spread else None
    return f"{words.figure(record[key] * scale)}{unit}" + ("" if error is None else f" ± {error:.1f}%")


def _lines(result: Result) -> list[str]:
    rows, peaks = result["results"], (("peak_operations_per_s", " GFLOP/s"), ("peak_bytes_per_s", " GB/s"))
    head = [
        ("device", f"{shown(result['device'])}, by {result['backend']}; measured at size {result['size']}"),
        ("sensor", result["sensor"] or "none, so energy is not measured"),
        ("idle", _figure(result, "idle_power_w", 1, " W", spread=True)),
        ("roofline", ", ".join(filter(None, (_figure(result, key, 1e-9, unit, spread=True) for key, unit in peaks)))),
    ]
    by_threads = len({row["threads"] for row in rows}) > 1
    table = [
        (
            *(row["program"], str(row["threads"]) * by_threads, words.setting(row["setting"]) * bool(result["sweep"])),
            *(
                _figure(row, "time_s", 1000, spread=True),
                _figure(row, "power_w"),
                _figure(row, "energy_j", spread=True),
            ),
            *(
                _figure(row, "edp_j_s", 1000),
                _figure(row, "operations_per_s", 1e-9),
                _figure(row, "operations_per_j", 1e-9),
            ),
            _figure(row, "roofline_pct", 1, "%"),
            "" if row["upload_s"] is None else words.figure(1000 * (row["upload_s"] + row["download_s"])),
            f"FAILED ({row['failure']}): {shown(first_error(row['reason']), 200)}" if row["failure"] else "verified",
        )
        for row in rows
    ]
    columns = ("program", "threads", "setting", "ms a pass", "W", "J a pass", "J ms", "Gop/s", "Gop/J", "of roofline")
    remarks = [*result["notes"], *["The benchmark was stopped."] * (not result["finished"])]
    remarks += (
        [f"For each program's best setting: wattsmith recommend {shown(result['sweep'], 4096)}"]
        if result["sweep"]
        else []
    )
    grid = aligned([(*columns, "transfers ms", ""), *table], text=(0, 2, 11))
    return [*run.table([row for row in head if row[1]]), "", *grid, *[""] * bool(remarks), *remarks]


def _compared(result: Result) -> list[str]:
    devices = result["devices"]
    head = [
        (str(at + 1), f"{shown(one['label'])}; sensor: {shown(one['sensor'] or 'none')}")
        for at, one in enumerate(devices)
    ]
    figures = (("time_s", 1000, "ms"), ("operations_per_j", 1e-9, "Gop/J"))
    ratios = (("speed_ratio", "speed"), ("efficiency_ratio", "efficiency"))
    columns = [(at, key, scale, f"{unit} {at + 1}") for key, scale, unit in figures for at in range(len(devices))]
    columns += [(at, key, 1, f"{name} {at + 1}/1") for key, name in ratios for at in range(1, len(devices))]
    rows = [
        (shown(first["program"]), *(_figure(devices[at]["results"][row], key, scale) for at, key, scale, _ in columns))
        for row, first in enumerate(devices[0]["results"])
    ]
    means = ("geometric mean", *(_figure(devices[at], key) if key in devices[at] else "" for at, key, _, _ in columns))
    grid = aligned([("program", *(title for *_, title in columns)), *rows, means])
    return [
        *run.table([*head, ("size", shown(result["size"] or "unknown"))]),
        "",
        *grid,
        *[""] * bool(result["notes"]),
        *result["notes"],
    ]
