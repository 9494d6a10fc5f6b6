"""A kernel's arguments and answers: from a spec's recipes, or from a caller's arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wattsmith.core.errors import BadInput
from wattsmith.core.text import listed, shown
from wattsmith.kernels.base import Array
from wattsmith.tuning.callbacks import Verifier
from wattsmith.tuning.expression import Scope
from wattsmith.tuning.problem import Domain, KernelData
from wattsmith.tuning.tables import SpecTable

MAX_BYTES = 16 * 2**30
CONTENTS = ("name", "type", "shape", "value", "random", "file")
C_TYPES = {"half": "float16", "float": "float32", "double": "float64", "int": "int32", "uint": "uint32"}
TYPES = (
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("bool", "float16", "float32", "float64", "complex64", "complex128"),
)


def recipe(spec: SpecTable, domain: Domain, folder: Path, has_reference: bool) -> Callable[[], KernelData]:
    """Everything is checked now, and nothing large is made until it is called."""
    # One array serves every variant, so here a parameter stands for all of its values, as in max(TILE).
    lists = {name: tuple(values) if len(values) > 1 else values[0] for name, values in domain.parameters.items()}
    scope = {**domain.constants, **lists}
    makers: dict[str, Callable[[], Array]] = {}
    answers, outputs, total = {}, [], 0
    for at, table in enumerate(spec.tables("arguments")):
        if "local_bytes" in table.values:
            table.only(("name", "local_bytes"))
            continue
        table.only((*CONTENTS, "output", "answer", "local_bytes"))
        if (name := shown(table.text("name", f"argument {at + 1}"))) in makers:
            table.refuse("name", "a name that no other argument has")
        like, makers[name] = _maker(table, scope, folder, seed=at)
        total += like.nbytes
        if table.flag("output") and not like.ndim:
            table.refuse("shape", "given for an output")
        if "answer" in table.values:
            answers[name] = _answer(_stored(table, "answer", scope, folder, like), like, table.where("answer"))
        elif table.flag("output"):
            outputs.append(name)
    constants: dict[str, Callable[[], Array]] = {}
    for table in spec.tables("constant_memory"):
        table.only(CONTENTS)
        like, constants[table.text("name")] = _maker(table, scope, folder, seed=len(makers) + len(constants))
        total += like.nbytes
    _check_size(total, spec.source)
    if has_reference and not outputs:
        raise BadInput(f"{spec.source} has a reference kernel, and no output to check. Give one `output = true`.")
    if outputs and answers and not has_reference:  # the result would say that it is verified
        raise BadInput(
            f"in {spec.source}, nothing checks the output {outputs[0]}. Give it an answer, or a [reference]."
        )
    return lambda: KernelData(_made(makers), answers, outputs, _made(constants))


def _made(makers: Mapping[str, Callable[[], Array]]) -> dict[str, Array]:
    return {name: make() for name, make in makers.items()}


def _maker(table: SpecTable, scope: Scope, folder: Path, seed: int) -> tuple[Array, Callable[[], Array]]:
    """A placeholder of the argument's type and shape that takes no memory, and a function that makes the argument."""
    if len(ways := [key for key in ("value", "random", "file") if key in table.values]) > 1:
        raise BadInput(f"{table.where(ways[0])} and {ways[1]} are both given. Keep one.")
    shape = tuple(size.count(scope) for size in table.formulas("shape", scope))
    _check_size(math.prod(shape), table.source)
    if len(shape) > 8:
        table.refuse("shape", "of up to 8 dimensions")
    if ways == ["file"]:
        stored = _load(table, "file", folder)
        other_type = "type" in table.values and element_type(table).name != stored.dtype.name
        if (shape and math.prod(shape) != stored.size) or other_type:
            table.refuse("file", f"of the type and shape given, not {stored.dtype} {stored.shape}")
        return stored, partial(_passable, stored, table.where("file"))
    like = np.broadcast_to(np.zeros((), element_type(table)), shape)
    if ways == ["random"]:
        ends = [float(end.numbers(scope)) for end in table.formulas("random", scope)]
        if len(ends) != 2 or not ends[0] < ends[1] or not shape:
            table.refuse("random", "[low, high], for an argument with a shape")
        for end in ends if like.dtype.kind in "fc" else (ends[0], ends[1] - 1):  # `high` itself is never drawn
            _fitted(table, "random", end, like)
        return like, partial(_random, like, ends[0], ends[1], seed)
    value = float(table.expression("value", scope, "0" if shape else None).numbers(scope))
    return like, partial(np.full, shape, _fitted(table, "value", value, like), like.dtype)


def element_type(table: SpecTable) -> np.dtype[Any]:
    name = table.text("type").strip().lower()
    if C_TYPES.get(name, name) not in TYPES:
        table.refuse("type", f"one of {', '.join(TYPES)}")
    return np.dtype(C_TYPES.get(name, name))


def _fitted(table: SpecTable, key: str, value: float, like: Array) -> Array:
    with np.errstate(all="ignore"):
        cast = np.array(value).astype(like.dtype)
    if not (np.isfinite(cast) if like.dtype.kind in "fc" else cast == value):
        table.refuse(key, f"within what {like.dtype} can hold")
    return cast


def _random(like: Array, low: float, high: float, seed: int) -> Array:
    rng, array = np.random.default_rng(seed), np.empty(like.shape, like.dtype)
    flat = array.reshape(-1).view(array.real.dtype)
    for part in np.array_split(flat, flat.size // 2**22 + 1):  # so that no copy in doubles is ever whole
        drawn = rng.uniform(low, high, part.size)
        part[:] = drawn if flat.dtype.kind == "f" else np.floor(drawn)
    return array


def _stored(table: SpecTable, key: str, scope: Scope, folder: Path, like: Array) -> Array:
    if isinstance(table.values[key], str):
        return _load(table, key, folder)
    return np.broadcast_to(table.expression(key, scope).numbers(scope), like.shape)


def _load(table: SpecTable, key: str, folder: Path) -> Array:
    try:
        return np.lib.format.open_memmap(folder / table.text(key), mode="r")
    except OSError as error:
        raise BadInput(
            f"{table.where(key)} cannot be read ({error.strerror}). It is found from the spec's folder."
        ) from error
    except (ValueError, SyntaxError, TypeError, OverflowError):
        table.refuse(key, "an array of numbers that numpy.save wrote")


def given(
    arguments: Sequence[Any] | Mapping[str, Any],
    answer: Any,
    constants: Mapping[str, Any] | None = None,
    verify: Callable[..., object] | None = None,
) -> KernelData:
    """Answers are by name, or in the arguments' order with None for each that is not checked."""
    if not isinstance(arguments, Mapping | list | tuple) or not isinstance(answer, Mapping | list | tuple | None):
        raise BadInput("arguments and answer should each be a list, or a dict by name.")
    named = (
        arguments if isinstance(arguments, Mapping) else {f"argument {at + 1}": one for at, one in enumerate(arguments)}
    )
    if isinstance(answer, list | tuple) and len(answer) != len(named):
        raise BadInput(f"answer should have one item for each of the {len(named)} arguments, or None for it.")
    by_name = answer if isinstance(answer, Mapping) else dict(zip(named, answer or (), strict=False))
    known = {name: value for name, value in by_name.items() if value is not None}
    _check_size(sum(getattr(value, "nbytes", 0) for value in named.values()), "the call")
    arrays = {name: _passable(value, name) for name, value in named.items() if not local_table(value)}
    if unknown := [name for name in known if name not in arrays]:
        raise BadInput(f"answer names {unknown[0]!r}, which is not among the arguments.")
    data = KernelData(arrays, constants={name: _passable(one, name) for name, one in (constants or {}).items()})
    if not verify:
        answers = {name: _answer(value, arrays[name], f"the answer for {name}") for name, value in known.items()}
        return replace(data, answers=answers)
    read = {name for name in known or arrays if arrays[name].ndim}
    verified = read if isinstance(answer or arguments, Mapping) else [name if name in read else None for name in named]
    expected = {name: value for name, value in known.items() if isinstance(value, np.ndarray)}
    return replace(data, verifier=Verifier(verify, answer), expected=expected, verified=verified)


def local_table(argument: Any) -> Mapping[str, Any]:
    """As a spec has it, for an argument in local memory. For any other it is empty."""
    if type(argument).__name__ == "LocalMemory":  # pyopencl's
        return {"local_bytes": argument.size}
    return argument if isinstance(argument, Mapping) and list(argument) == ["local_bytes"] else {}


def _passable(value: Any, where: str) -> Array:
    if type(value) in (int, float) and abs(value) < (2**31 if isinstance(value, int) else math.inf):
        value = np.int32(value) if isinstance(value, int) else np.float32(value)
    if not (isinstance(value, np.ndarray | np.generic) and _holds_numbers(value.dtype) and value.size):
        raise BadInput(
            f"{where} should be a NumPy array of numbers or structs that is not empty, a number such as np.int64(5), "
            'or {"local_bytes": SIZE}.'
        )
    if value.ndim > 1 and value.flags.f_contiguous and not value.flags.c_contiguous:
        raise BadInput(f"{where} is in Fortran order. Give its transpose to keep its layout, or np.ascontiguousarray.")
    return np.asarray(value, value.dtype.newbyteorder("="), order="C")


def _holds_numbers(kind: np.dtype[Any]) -> bool:
    return all(_holds_numbers(kind[name].base) for name in kind.names) if kind.names else kind.name in TYPES


def _answer(value: Any, like: Array, where: str) -> Array:
    answer, fields = np.asarray(value), like.dtype.names
    fits = answer.dtype.names == fields and (fields or answer.dtype.kind in "biufc")
    if not like.ndim or not fits or answer.size != like.size:
        items = f"structs of {listed(fields)}" if fields else "numbers"
        raise BadInput(f"{where} should be {like.size:,} {items}, for an array, and is {answer.dtype} {answer.shape}.")
    return answer


def _check_size(size: int, source: str) -> None:
    if size > MAX_BYTES:
        raise BadInput(f"the arguments of {source} are over the limit of {MAX_BYTES >> 30} GiB.")
