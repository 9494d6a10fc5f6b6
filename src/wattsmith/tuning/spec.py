"""A problem from its spec. TOML, T1 and the Python call all become the same table first."""

import math
import re
import tomllib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wattsmith.core.errors import BadInput
from wattsmith.core.outcome import Value
from wattsmith.core.text import source_name
from wattsmith.kernels.base import Code, Language
from wattsmith.store.inputs import read_bytes
from wattsmith.store.result import parse_json
from wattsmith.tuning import t1
from wattsmith.tuning.arguments import recipe
from wattsmith.tuning.expression import MAX_ITEMS, Expression, Scope
from wattsmith.tuning.goal import FIGURES, RESERVED
from wattsmith.tuning.problem import KNOBS, Domain, Kernel, KernelData, Problem, knobs_in
from wattsmith.tuning.space import check_count
from wattsmith.tuning.tables import SpecTable, plain

MAX_BYTES, MAX_SOURCE_BYTES, MAX_CONSTRAINTS, MAX_CONSTANTS = 2**20, 16 * 2**20, 200, 200
KERNEL_KEYS = ("source", "name", "options", "global_size", "local_size", "shared_bytes")
TOP_KEYS = ("language", "constraints", "objective", "max_slowdown_pct", "tolerance")
TABLES = ("constants", "parameters", "metrics", "arguments", "reference")
SUFFIXES = {".cl": Language.OPENCL, ".opencl": Language.OPENCL, ".cu": Language.CUDA, ".cuh": Language.CUDA}


def read_spec(source: str, whole: bool = True) -> SpecTable:
    """Without `whole`, a T1 problem needs only its space."""
    name, data = source_name(source), read_bytes(source, MAX_BYTES)
    if source.lower().removesuffix(".gz").endswith(".json") or data.lstrip().startswith(b"{"):
        return SpecTable(t1.as_spec(SpecTable(parse_json(data, name), name), whole), name)
    try:
        spec = SpecTable(tomllib.loads(data.decode("utf-8-sig")), name)
    except UnicodeDecodeError as error:
        raise BadInput(f"{name} is not text in UTF-8, as TOML must be. Save it so.") from error
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} is not TOML ({error}). A spec is TOML, or a T1 problem in JSON.") from error
    for key in ("constants", "parameters", "metrics"):
        if misplaced := sorted(set(spec.table(key).values) & {*TOP_KEYS, *KERNEL_KEYS[3:]}):
            raise BadInput(f"in {name}, {misplaced[0]} stands under [{key}]. Move it above the first [table].")
    spec.only((*KERNEL_KEYS, *TOP_KEYS, *TABLES))
    return spec


def domain_of(spec: SpecTable) -> Domain:
    constants: dict[str, Any] = {}
    given = spec.table("constants")
    if len(given.values) > MAX_CONSTANTS:
        raise BadInput(f"{spec.source} has over {MAX_CONSTANTS} constants.")
    for name, value in given.values.items():
        _check_name(given, name, ())
        if isinstance(value, list | tuple):
            constants[name] = tuple(_values(given, name, constants))
        else:
            constants[name] = given.expression(name, constants).number(constants)
    given = spec.table("parameters")
    check_count(len(given.values), spec.source)
    parameters = {name: _values(given, name, constants) for name in given.values}
    for name, values in parameters.items():
        _check_name(given, name, constants)
        if name in KNOBS and not all(isinstance(value, int | float) and 1 < value < 1e5 for value in values):
            given.refuse(name, "a list of MHz, or of watts")
    if len(knobs_in(parameters)) < len(set(parameters) & set(KNOBS)):
        raise BadInput(f"in {spec.source}, two parameters set the same clock or limit. Keep one.")
    if len(spec.items("constraints")) > MAX_CONSTRAINTS:
        raise BadInput(f"{spec.source} has over {MAX_CONSTRAINTS} constraints.")
    return Domain(spec.source, parameters, spec.expressions("constraints", [*constants, *parameters]), constants)


def problem_of(
    spec: SpecTable, folder: Path, text: str | None = None, data: Callable[[], KernelData] | None = None
) -> Problem:
    """The Python call has its `data` already, and may have the source's `text`."""
    domain = domain_of(spec)
    known = [*domain.constants, *(name for name in domain.parameters if name not in KNOBS)]
    metrics = _metrics(spec.table("metrics"), [*domain.constants, *domain.parameters])
    path = folder / spec.text("source") if text is None else folder / "source"
    text = _source(path) if text is None else text
    language = _language(spec, path, text)
    kernel, reference = _kernel(spec, text, known, language), None
    if (reference_table := spec.table("reference")).values:
        reference_table.only(KERNEL_KEYS)
        own = _source(folder / reference_table.text("source")) if "source" in reference_table.values else text
        reference = _kernel(reference_table, own, known, language, kernel.code.options)
    return Problem(
        domain,
        language,
        path.absolute().parent,
        kernel,
        reference,
        data or recipe(spec, domain, folder, has_reference=bool(reference)),
        spec.number("tolerance"),
        metrics,
        spec.text("objective", "") or None,
        spec.number("max_slowdown_pct", 1000),
    )


def files_of(spec: SpecTable) -> list[str]:
    tables = [spec, spec.table("reference"), *spec.tables("arguments")]
    named = (table.values.get(key) for table in tables for key in ("source", "file", "answer"))
    return [name for name in named if isinstance(name, str)]


def _values(table: SpecTable, name: str, constants: Scope) -> list[Value]:
    given = table.values[name]
    if isinstance(given, str):
        given = table.expression(name, constants).items(constants)
    elif isinstance(given, range | np.ndarray):
        given = list((given if isinstance(given, range) else np.atleast_1d(given))[: MAX_ITEMS + 1])
    values = [plain(value) for value in (given if isinstance(given, list | tuple) else [given])]
    if not 0 < len(values) <= MAX_ITEMS or not all(map(_is_value, values)):
        table.refuse(name, f"a list of 1 to {MAX_ITEMS:,} numbers, or of texts on one line")
    return values


def _is_value(value: Any) -> bool:
    if isinstance(value, str):
        return value.isprintable() and not value.endswith("\\")  # which would join the source's next line to it
    return isinstance(value, int | float) and abs(value) < 1e30 and math.isfinite(value)


def _check_name(table: SpecTable, name: str, taken: Collection[str]) -> None:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise BadInput(f"{table.where(name)} is not a name as in C. Use letters, digits and underscores.")
    if name in taken or name in FIGURES:
        raise BadInput(f"{table.where(name)} is the name of something else. Rename it.")


def _metrics(table: SpecTable, known: list[str]) -> dict[str, Expression]:
    metrics: dict[str, Expression] = {}
    for name in table.values:
        if name in (*known, *FIGURES) or name.lower() in RESERVED:
            raise BadInput(f"{table.where(name)} is the name of something else. Rename it.")
        metrics[name] = table.expression(name, [*FIGURES, *known, *filter(str.isidentifier, metrics)])
    return metrics


def _source(path: Path) -> str:
    # Only comments can hold other characters, and no compiler minds those.
    text = read_bytes(str(path.absolute()), MAX_SOURCE_BYTES).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise BadInput(f"{source_name(str(path))} is not source code in UTF-8. Save it so.")
    return text


def _language(spec: SpecTable, path: Path, text: str) -> Language:
    if "language" not in spec.values:
        guess = Language.CUDA if "__global__" in text else Language.OPENCL
        return SUFFIXES.get(path.suffix.lower(), guess)
    if spec.text("language").lower() not in SUFFIXES.values():
        spec.refuse("language", "opencl or cuda")
    return Language(spec.text("language").lower())


def _kernel(table: SpecTable, text: str, known: list[str], language: Language, inherited: Sequence[str] = ()) -> Kernel:
    options = table.items("options") or inherited
    if not all(isinstance(option, str) and option.isprintable() for option in options):
        table.refuse("options", "a list of the compiler's options")
    threads, group = (table.expressions(key, known) for key in ("global_size", "local_size"))
    if not 1 <= len(threads) <= 3:
        table.refuse("global_size", "the number of threads in each of 1 to 3 dimensions")
    if len(group) != len(threads) and (group or language is Language.CUDA):
        table.refuse("local_size", f"a group's threads in each of the {len(threads)} dimensions of global_size")
    code = Code(text, table.text("name"), tuple(options))
    return Kernel(code, threads, group, table.expression("shared_bytes", known, "0"))
