"""Follow integers through a function, far enough to find trip counts and where pointers lead."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from wattsmith.kernels.static.program import GLOBAL, SHARED, UNCOUNTED

MAX_TERMS = 12
NUMBER = re.compile(r"(-?(?:0[xX][0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,19}))U?")
COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
BINARY: dict[str, Callable[[int, int], int]] = {
    **COMPARISONS,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "mul": operator.mul,
    "min": min,
    "max": max,
    "shl": lambda a, b: a << (b & 63),
    "shr": lambda a, b: a >> (b & 63),
    "div": lambda a, b: int(a / b) if b else 0,
    "rem": lambda a, b: a - b * int(a / b) if b else 0,
}


@dataclass(eq=False)
class Atom:
    """A value that cannot be written as a sum. An operation that starts with `u` takes its arguments as unsigned."""

    operation: str = ""
    arguments: Sequence["Value"] = ()
    bits: int = 64
    space: str = ""
    header: int | None = None  # of the loop that carries it from trip to trip. Its argument is its first value
    following: "Value | None" = None  # its value on the next trip

    @property
    def value(self) -> "Value":
        return Value(0, {self: 1})


@dataclass(frozen=True, slots=True)
class Value:
    """A constant plus multiples of atoms."""

    constant: int = 0
    terms: Mapping[Atom, int] = field(default_factory=dict)

    def plus(self, other: "Value", times: int = 1, bits: int = 64) -> "Value":
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = signed(terms.get(atom, 0) + factor * times, 64)
            if not terms[atom]:
                del terms[atom]
        return Value(signed(self.constant + other.constant * times, bits), terms)

    @property
    def atom(self) -> Atom | None:
        """If it is one and no more."""
        return next(iter(self.terms)) if not self.constant and list(self.terms.values()) == [1] else None

    @property
    def space(self) -> str:
        return next((atom.space for atom in self.terms if atom.space), "")


def signed(number: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (number + half) % (2 * half) - half if bits > 1 else number & 1


def outside(operand: str) -> Value:
    """Of what no instruction sets: a literal, an argument, a special register or a variable's address."""
    if number := NUMBER.fullmatch(operand):
        return Value(int(number[1], 0))
    if operand in ("true", "false"):
        return Value(int(operand == "true"))
    # CUDA's sine and cosine read this table only for huge arguments.
    return Atom(space=UNCOUNTED if operand.startswith("__cudart_") else "").value


def either(options: Sequence[Value]) -> Value:
    return options[0] if all(one == options[0] for one in options) else _opaque("either", options, 64)


def compute(operation: str, arguments: Sequence[Value], bits: int) -> Value:
    match operation, arguments:
        case "mov", [a]:
            return a
        case "neg", [a]:
            return Value().plus(a, -1, bits)
        case "not", [a]:
            return compute("xor", [a, Value(1)], 1) if bits == 1 else Value(-1).plus(a, -1, bits)
        case "add" | "sub", [a, b] if len(a.terms) + len(b.terms) <= MAX_TERMS:
            return a.plus(b, 1 if operation == "add" else -1, bits)
        case "mad", [a, b, c]:
            return compute("add", [compute("mul", [a, b], bits), c], bits)
        case "select", [condition, a, b] if not condition.terms:
            return a if condition.constant else b
        case "select", [condition, a, b] if bits == 1 and not (a.terms and b.terms):  # how LLVM spells && and ||
            return compute("and", [condition, a], 1) if a.terms else compute("or", [condition, b], 1)
        case _, [a] if operation in (GLOBAL, SHARED, UNCOUNTED):
            return Atom(operation, arguments, space=operation).value
        case _, [a, b] if not b.terms and (result := _with_constant(operation, a, b.constant, bits)):
            return result
    return _opaque(operation, arguments, bits)


def _with_constant(operation: str, a: Value, b: int, bits: int) -> Value | None:
    plain = operation.removeprefix("u")
    if not a.terms and plain in BINARY:
        pair = [signed(one, bits) if plain == operation else one % (1 << bits) for one in (a.constant, b)]
        return Value(signed(BINARY[plain](*pair), bits))
    if operation in ("mul", "shl"):
        return Value().plus(a, b if operation == "mul" else 1 << (b & 63), bits)
    if operation == "or" and bits > 1 and 0 < b < 64:  # how compilers add to an unrolled loop's counter
        return a.plus(Value(b), 1, bits)
    if operation == "xor" and bits > 1 and a.atom and a.atom.operation == "and" and a.atom.arguments[1:] == [Value(b)]:
        return Value(b).plus(a, -1)
    return a if operation == "and" and b in (0xFFFF, 0xFFFFFFFF) else None  # a conversion


def _opaque(operation: str, arguments: Sequence[Value], bits: int) -> Value:
    return Atom(operation, arguments, bits, next((one.space for one in arguments if one.space), "")).value
