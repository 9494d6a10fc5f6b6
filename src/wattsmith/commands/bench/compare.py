"""`bench --compare`: devices side by side, from their result files."""

from collections import Counter
from collections.abc import Sequence
from statistics import geometric_mean

from wattsmith.core.errors import BadInput
from wattsmith.core.text import listed, source_name
from wattsmith.store.fields import Fields
from wattsmith.store.result import Result, new_result, read_result

MAX_FILES = 20
FIGURES = ("time_s", "energy_j", "operations_per_s", "operations_per_j")
RATIOS = {"speed_ratio": "time_s", "efficiency_ratio": "energy_j"}


def compare(sources: Sequence[str]) -> Result:
    """Ratios are to the first, and above 1 is better."""
    if not 2 <= len(sources) <= MAX_FILES:
        raise BadInput(f"--compare takes 2 to {MAX_FILES} results of `wattsmith bench --json`.")
    results = [_read(source) for source in sources]
    for key, remedy in (("size", "--size"), ("seed", "--seed")):
        if len({repr(result.values.get(key)) for result in results}) > 1:
            raise BadInput(f"the results differ in their {key}, and so in their work. Run each with the same {remedy}.")
    tables = [_plain_rows(result) for result in results]
    common = [name for name in tables[0] if all(name in table for table in tables)]
    if not common:
        raise BadInput("no program is verified in all of the results.")
    devices = [
        {"file": source_name(source), "label": label, **_device(result, table, tables[0], common)}
        for source, label, result, table in zip(sources, _labels(results), results, tables, strict=True)
    ]
    sensors = {device["sensor"] for device in devices}
    left_out = sorted({name for table in tables for name in table} - set(common))
    notes = [f"Left out, as not verified in every result: {listed(left_out, 20)}."] * bool(left_out)
    notes += ["A device with no sensor has no energy, and none is estimated."] * (None in sensors)
    notes += ["The sensors cover different parts, which favours the one that covers less."] * (
        len(sensors - {None}) > 1
    )
    return new_result("comparison", basis="measured", size=results[0].text("size"), devices=devices, notes=notes)


def _read(source: str) -> Fields:
    result = read_result(source)
    if result["kind"] != "bench":
        raise BadInput(f"{source_name(source)} is not a benchmark. Give what `wattsmith bench --json` wrote.")
    return Fields(result, source_name(source))


def _plain_rows(result: Fields) -> dict[str, Fields]:
    """Each program's at the settings as found, with the most threads."""
    rows = [row for row in result.records("results") if row.flag("verified") and (row.number("time_s") or 0) > 0]
    plain = [row for row in rows if not any(row.record("setting").values.values())]
    return {row.text("program") or "": row for row in sorted(plain, key=lambda row: row.number("threads") or 0)}


def _labels(results: Sequence[Fields]) -> list[str]:
    labels = [f"{result.text('device')}, {result.text('backend')}" for result in results]
    repeated = {label for label, count in Counter(labels).items() if count > 1}
    return [f"{label} ({at + 1})" if label in repeated else label for at, label in enumerate(labels)]


def _device(result: Fields, table: dict[str, Fields], first: dict[str, Fields], common: Sequence[str]) -> Result:
    def ratio(name: str, figure: str) -> float | None:
        own, theirs = table[name].number(figure) or 0, first[name].number(figure) or 0
        return theirs / own if own > 0 and theirs > 0 else None

    rows = [
        {"program": name, **{key: table[name].number(key) for key in FIGURES}}
        | {key: ratio(name, figure) for key, figure in RATIOS.items()}
        for name in common
    ]
    columns = {key: [ratio(name, figure) for name in common] for key, figure in RATIOS.items()}
    return {
        **{key: result.text(key) for key in ("device", "backend", "host", "sensor")},
        "idle_power_w": result.number("idle_power_w"),
        **{key: geometric_mean(filter(None, ratios)) if all(ratios) else None for key, ratios in columns.items()},
        "results": rows,
    }
