"""The rounds of work that a micro-benchmark repeats, in C and in NumPy.

A round works on four values, `$a` to `$d`. No compiler may shorten a run of them, and however long it is, the values
stay ordinary numbers whose bits keep switching. Zeros, infinities and fixed points would draw too little power.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from wattsmith.kernels.base import Array

Four = tuple[Array, Array, Array, Array]
Type = Literal["uint", "float", "double"]
DTYPES: dict[Type, type[np.generic]] = {"uint": np.uint32, "float": np.float32, "double": np.float64}


@dataclass(frozen=True)
class Pattern:
    type: Type
    draw: Callable[[np.random.Generator, int], Sequence[Array]]  # the four values of so many threads
    rounds: Sequence[tuple[str, Callable[[Array, Array, Array, Array], Four]]]  # taken in turn
    tolerance: float | None = None  # as in `kernels.verify`


def _words(rng: np.random.Generator, count: int) -> Sequence[Array]:
    return list(rng.integers(1, 2**32, (4, count)))


def _odd(rng: np.random.Generator, count: int) -> Sequence[Array]:
    """Products with even factors end at zero."""
    return [words | 1 for words in _words(rng, count)]


def _divisors(rng: np.random.Generator, count: int) -> Sequence[Array]:
    """And two dividends, so alike that the quotients drift only slowly."""
    dividend = rng.integers(2**30, 2**31, count)
    return [*rng.integers(2**13, 2**17, (2, count)), dividend, dividend + rng.integers(2**20, 2**21, count)]


def _apart(rng: np.random.Generator, count: int) -> Sequence[Array]:
    """No difference within a pair is near zero."""
    return [rng.uniform(*ends, count) for ends in 2 * ((0.3, 0.9), (1.1, 1.9))]


def _factors(rng: np.random.Generator, count: int) -> Sequence[Array]:
    """The last two nearly undo each other."""
    a, b, c = rng.uniform(1.1, 1.9, (3, count))
    return [a, b, c, rng.uniform(0.998, 1.002, count) / c]


def _above_one(rng: np.random.Generator, count: int) -> Sequence[Array]:
    return list(rng.uniform(1.1, 1.5, (4, count)))


def _add_words(a: Array, b: Array, c: Array, d: Array) -> Four:
    return a + b, b + c, c + d, d + a + b


def _multiply_words(a: Array, b: Array, c: Array, d: Array) -> Four:
    return a * b, b * c, c * d, d * a * b


def _shift(a: Array, b: Array, c: Array, d: Array) -> Four:
    a = a ^ (b << 5)
    return a, b ^ (c >> 7), c ^ (d << 11), d ^ (a >> 3)


def _subtract(a: Array, b: Array, c: Array, d: Array) -> Four:
    return b - a, b - a - b, d - c, d - c - d


def _divide(a: Array, b: Array, c: Array, d: Array) -> Four:
    return b / a, b / a / b, d / c, d / c / d


def _turn(a: Array, b: Array, c: Array, d: Array) -> Four:
    """Two shears keep a point on its ellipse."""
    step = a.dtype.type(np.float32(0.7371))
    a, c = a - step * b, c - step * d
    return a, b + step * a, c, d + step * c


# Each result is used twice, which keeps a compiler from regrouping integers.
PATTERNS = {
    "mem_gl": Pattern("uint", _words, ()),
    "mem_loc": Pattern(
        "uint",
        _words,
        [
            (
                "cell[0] = $a; cell[GROUP] = $b; cell[2 * GROUP] = $c; cell[3 * GROUP] = $d; "
                "$a = cell[GROUP]; $b = cell[2 * GROUP]; $c = cell[0]; $d = cell[3 * GROUP];",
                lambda a, b, c, d: (b, c, a, d),
            )
        ],
    ),
    "int_add": Pattern("uint", _words, [("$a += $b; $b += $c; $c += $d; $d += $a;", _add_words)]),
    "int_bw": Pattern("uint", _words, [("$a ^= $b << 5; $b ^= $c >> 7; $c ^= $d << 11; $d ^= $a >> 3;", _shift)]),
    "int_mul": Pattern("uint", _odd, [("$a *= $b; $b *= $c; $c *= $d; $d *= $a;", _multiply_words)]),
    "int_div": Pattern(
        "uint",
        _divisors,
        [
            (
                "$a = $c / $a; $b = $d / $b; $a = $d / $a; $b = $c / $b;",
                lambda a, b, c, d: (d // (c // a), c // (d // b), c, d),
            )
        ],
    ),
    # Each pair comes back to its start after six differences, or six quotients.
    "flt_add": Pattern("float", _apart, [("$a = $b - $a; $c = $d - $c; $b = $a - $b; $d = $c - $d;", _subtract)]),
    "flt_mul": Pattern(
        "float",
        _factors,
        [("$a *= $c; $b *= $d; $a *= $d; $b *= $c;", lambda a, b, c, d: (a * c * d, b * d * c, c, d))],
    ),
    "flt_div": Pattern("float", _apart, [("$a = $b / $a; $c = $d / $c; $b = $a / $b; $d = $c / $d;", _divide)], 1e-3),
    # These are the hardware's own, whose precision OpenCL leaves open. CUDA's exact ones are mostly multiply-adds.
    "sp_fun": Pattern(
        "float",
        _above_one,
        [
            (
                "$a = native_exp2($a); $b = native_log2($b); $c = native_sin($c); $d = native_exp2($d);",
                lambda a, b, c, d: (np.exp2(a), np.log2(b), np.sin(c), np.exp2(d)),
            ),
            (
                "$a = native_log2($a); $b = native_exp2($b); $c = native_sin($c); $d = native_log2($d);",
                lambda a, b, c, d: (np.log2(a), np.exp2(b), np.sin(c), np.log2(d)),
            ),
        ],
        3e-3,
    ),
    "flt_fma": Pattern(
        "float",
        _apart,
        [
            (
                "$a = fma($b, ($type)-0.7371f, $a); $c = fma($d, ($type)-0.7371f, $c); "
                "$b = fma($a, ($type)0.7371f, $b); $d = fma($c, ($type)0.7371f, $d);",
                _turn,
            )
        ],
        1e-3,
    ),
}
PATTERNS |= {
    f"dbl_{name}": replace(PATTERNS[f"flt_{name}"], type="double", tolerance=None) for name in ("add", "div", "fma")
}
