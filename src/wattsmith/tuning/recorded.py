"""Spaces that were measured already: Kernel Tuner's caches, and results in the T4 format."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from wattsmith.core.errors import BadInput
from wattsmith.core.outcome import Config, Failure, KernelOutcome, Value
from wattsmith.core.setting import Setting
from wattsmith.core.text import shown, source_name
from wattsmith.store.inputs import read_bytes
from wattsmith.store.result import parse_json
from wattsmith.store.schema import convert
from wattsmith.tuning.problem import knobs_in
from wattsmith.tuning.space import Space, of_configs

MAX_BYTES = 512 * 2**20
FAILED_TIME = 1e19  # early caches gave a failure a time of 1e20
ENERGIES = ("ps_energy", "nvml_energy", "amdsmi_energy", "tegra_energy", "energy")
POWERS = ("ps_power", "nvml_power", "amdsmi_power", "tegra_power", "power")
BOOKKEEPING = frozenset({"compile_time", "verification_time", "benchmark_time", "strategy_time", "framework_time"})
MILLISECONDS = {"seconds": 1e3, "milliseconds": 1.0, "miliseconds": 1.0, "microseconds": 1e-3, "nanoseconds": 1e-6}
MILLISECONDS |= {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
JOULES_OR_WATTS = {"kJ": 1e3, "mJ": 1e-3, "uJ": 1e-6, "µJ": 1e-6, "kW": 1e3, "mW": 1e-3, "uW": 1e-6, "µW": 1e-6}
ERRORS = {
    "CompilationFailedConfig": Failure.COMPILE,
    "RuntimeFailedConfig": Failure.LAUNCH,
    "ErrorConfig": Failure.LAUNCH,
}
INVALIDITIES = {
    "compile": Failure.COMPILE,
    "runtime": Failure.LAUNCH,
    "timeout": Failure.HANG,
    "correctness": Failure.WRONG,
}
EXCLUDED = ("InvalidConfig", "constraints")  # never run, because a constraint forbids it

Entry = tuple[Config, KernelOutcome]


@dataclass(frozen=True)
class Recorded:
    name: str  # of its file, fit for a message
    space: Space
    outcomes: Sequence[KernelOutcome]  # by row. Their figures are the file's own, with `time` in milliseconds
    device: str | None
    kernel: str | None
    closed: bool  # False for a cache whose tuner did not end well


class _T4Measurement(Struct):
    name: str
    value: Any = None
    unit: str | None = None

    def in_base_units(self) -> Any:
        if self.name in (*ENERGIES, *POWERS) and _is_number(self.value):
            return self.value * JOULES_OR_WATTS.get(self.unit or "", 1)
        return self.value


class _T4Result(Struct):
    configuration: dict[str, Any]
    invalidity: str = "correct"
    correctness: Any = None
    times: dict[str, Any] | None = None
    measurements: list[_T4Measurement] | None = None


class _T4File(Struct):
    results: list[_T4Result]
    metadata: dict[str, Any] | None = None


def read_recorded(source: str) -> Recorded:
    name = source_name(source)
    document, closed = _parse(read_bytes(source, MAX_BYTES), name)
    about = document if isinstance(document, dict) else {}
    if isinstance(about.get("cache"), dict):
        entries = list(_cached(about, name))
    elif isinstance(about.get("results"), list):
        t4 = convert(about, _T4File, name, "Mend that value, or export the results again.")
        about = t4.metadata or {}
        entries = list(_results(t4.results, str(about.get("timeunit", "ms")), name))
    else:
        hint = " It is a T1 problem, which holds no measurements." if "ConfigurationSpace" in about else ""
        raise BadInput(f'{name} has neither a Kernel Tuner "cache" nor T4 "results".{hint}')
    if all(outcome.failure for _, outcome in entries):
        raise BadInput(f"{name} holds no configuration that was measured.")
    space, places = of_configs([config for config, _ in entries], name)
    for knob in knobs_in(space.parameters).values():
        if any(isinstance(value, str) for value in space.parameters[knob]):
            raise BadInput(f"in {name}, the parameter {knob} sets the GPU, and its values should all be numbers.")
    device, kernel = (
        text if isinstance(text := about.get(key), str) else None for key in ("device_name", "kernel_name")
    )
    return Recorded(name, space, [entries[at][1] for at in places.tolist()], device, kernel, closed)


def _parse(data: bytes, name: str) -> tuple[Any, bool]:
    try:
        return parse_json(data, name), True
    except BadInput:
        # Kernel Tuner closes a cache only when it ends well, and one that was killed may stop inside an entry.
        with suppress(ValueError, RecursionError):
            text = data.decode(json.detect_encoding(data), errors="ignore")
            whole = text[: text.rfind("}") + 1]
            for ending in ("}}", "}") if '"cache"' in whole else ():
                with suppress(ValueError):
                    return json.loads(whole + ending), False
        raise


def _cached(document: Mapping[str, Any], name: str) -> Iterator[Entry]:
    names = document.get("tune_params_keys")
    if not (isinstance(names, list) and all(isinstance(one, str) for one in names)):
        raise BadInput(f'{name} has no list "tune_params_keys", which names a cache\'s parameters.')
    for key, entry in document["cache"].items():
        where = f'the entry "{shown(key)}"'
        if not isinstance(entry, dict):
            raise BadInput(f"in {name}, {where} should be an object, and is {shown(json.dumps(entry), 40)}.")
        rest = {key: value for key, value in entry.items() if key not in names}
        errors = [value for value in rest.values() if isinstance(value, str) and value in (*ERRORS, *EXCLUDED)]
        if not set(errors) & set(EXCLUDED):
            config = _config(entry, names, where, name)
            failed = errors and KernelOutcome(failure=ERRORS[errors[0]], reason=f"recorded as {errors[0]}")
            yield config, failed or _outcome(rest, rest.get("times"), 1, f"in {name}, {where}")


def _results(results: Sequence[_T4Result], unit: str, name: str) -> Iterator[Entry]:
    names: list[str] = []
    for at, result in enumerate(results):
        where, invalidity = f"result {at + 1}", result.invalidity
        names = names or list(result.configuration)
        config = _config(result.configuration, names, where, name)
        if invalidity in EXCLUDED:
            continue
        if invalidity not in (known := ("correct", *INVALIDITIES, "constraints")):
            raise BadInput(f'in {name}, {where} has the invalidity "{shown(invalidity)}". Use {", ".join(known)}.')
        if invalidity != "correct" or result.correctness == 0:
            failure = INVALIDITIES.get(invalidity, Failure.WRONG)
            yield config, KernelOutcome(failure=failure, reason=f"recorded as {shown(invalidity)}")
        else:
            yield config, _t4_outcome(result, unit, f"in {name}, {where}")


def _t4_outcome(result: _T4Result, unit: str, where: str) -> KernelOutcome:
    """Its samples are in the file's `unit`. Its mean time may have a unit of its own."""
    measurements = result.measurements or []
    figures = {one.name: one.in_base_units() for one in measurements}
    own_unit = next((one.unit for one in measurements if one.name == "time"), None) or unit
    to_ms, own_to_ms = MILLISECONDS.get(unit.lower()), MILLISECONDS.get(own_unit.lower())
    if to_ms is None or own_to_ms is None:
        raise BadInput(f"{where} has its time in an unknown unit. Use {', '.join(MILLISECONDS)}.")
    if _is_number(figures.get("time")):
        figures["time"] = figures["time"] * own_to_ms / to_ms
    return _outcome(figures, (result.times or {}).get("runtimes"), to_ms, where)


def _outcome(values: Mapping[str, Any], samples: Any, to_ms: float, where: str) -> KernelOutcome:
    figures = {key: value for key, value in values.items() if _is_number(value) and key not in BOOKKEEPING}
    times_s = [one * to_ms / 1000 for one in samples if _is_number(one)] if isinstance(samples, list) else []
    if "time" in figures:
        figures["time"] *= to_ms
    elif times_s and "time" not in values:
        figures["time"] = 1000 * sum(times_s) / len(times_s)
    elif not isinstance(values.get("time"), float | None):
        raise BadInput(f"{where} has the time {shown(json.dumps(values['time']), 40)}, which is not a number.")
    if not 0 < figures.get("time", 0) < FAILED_TIME:
        return KernelOutcome(failure=Failure.LAUNCH, reason="recorded without a time")
    time_s = figures["time"] / 1000
    energy_j, power_w, core_mhz, mem_mhz = (
        next((figures[key] for key in keys if figures.get(key, 0) > 0), None)
        for keys in (ENERGIES, POWERS, ("pwr_core_freq", "core_freq"), ("pwr_mem_freq", "mem_freq"))
    )
    return KernelOutcome(
        time_s,
        energy_j or (power_w and power_w * time_s),
        power_w or (energy_j and energy_j / time_s),
        times_s,
        achieved=Setting(core_mhz and round(core_mhz), mem_mhz and round(mem_mhz)),
        temperature_c=figures.get("temperature"),
        figures=figures,
    )


def _config(entry: Mapping[str, Any], names: Sequence[str], where: str, name: str) -> dict[str, Value]:
    if lacking := [one for one in names if one not in entry]:
        raise BadInput(f"in {name}, {where} has no value of the parameter {shown(lacking[0])}.")
    values = ((one, entry[one]) for one in names)
    return {one: v if _is_number(v) or isinstance(v, bool | str) else json.dumps(v) for one, v in values}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e29
