"""From a kernel's features to the few terms that a model weighs. Sets of features differ in what they record."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import numpy as np

from wattsmith.core.arrays import Array

Code = Literal["ir", "ptx"]
Features = Mapping[str, float]

CLASSES = ("mem_gl", "mem_loc", "int_add", "int_bw", "int_mul", "int_div", "flt_add", "flt_mul", "flt_div", "sp_fun")
WIDTHS = ("half", "double", "tensor")
LOOPS = tuple(f"loop_{name}" for name in (*CLASSES, *WIDTHS, "bytes"))
OPCODES = {
    "sums": ("add", "sub", "add.cc", "addc", "sub.cc", "subc", "neg", "abs", "min", "max", "sad"),
    "products": ("mul", "mad", "mul24", "mad24", "mad.cc", "madc"),
    "fused": ("fma",),
    "slow": ("div", "rem", "rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2"),
    "bits": ("and", "or", "xor", "not", "shl", "shr", "shf", "lop3", "bfe", "bfi", "brev", "popc", "clz", "prmt"),
    "tests": ("setp", "selp", "set", "slct"),
    "moves": ("mov", "cvt"),
    "waits": ("bar", "membar", "atom", "red", "shfl"),
    "branches": ("bra",),
}
ACCESSES, SPACES, ADDRESSING = ("ld", "st"), ("global", "shared", "const"), ("add", "sub", "cvta")
TALLIES = (*(opcode for group in OPCODES.values() for opcode in group), *ACCESSES, "cvta")
KNOWN = frozenset({*CLASSES, *LOOPS, *TALLIES, *SPACES})

SLOW, DOUBLE = 8, 2  # what a division or special function costs in additions, and a double in singles
WORD_BYTES = 4
SEEN_TO, LOOPS_SEEN_TO = 0.02, 0.002  # the share below which one side of a balance no longer matters


def code_of(names: Collection[str]) -> Code:
    """Only PTX has opcodes."""
    return "ptx" if set(names) & set(TALLIES) else "ir"


def usable(names: Collection[str]) -> list[str]:
    """The best whole family among these, with the paper's ten classes. None is usable if it is empty."""
    has = set(names)
    classes = list(CLASSES) if has.issuperset(CLASSES) else []
    if classes and has.issuperset(LOOPS):
        return [*classes, *LOOPS]
    if has.issuperset(ACCESSES) and "add" in has:
        return [*classes, *(name for name in TALLIES if name in has), *(SPACES if has.issuperset(SPACES) else ())]
    return classes


def terms(features: Features, names: Sequence[str]) -> Array:
    """First the balance, which is the logarithm of work over memory traffic. Then the root of each class's share."""
    own = {name: features[name] for name in names}
    counts, work, traffic, floor = (_looped if LOOPS[0] in own else _tallied if "ld" in own else _classed)(own)
    offset = floor * (work + traffic) or 1.0
    return np.append(np.log((work + offset) / (traffic + offset)), np.sqrt(_shares(counts)))


def fractions(features: Features, names: Sequence[str]) -> Array:
    """The paper's ten classes, or for a set that recorded opcodes alone, their groups."""
    own = {name: features[name] for name in names}
    return _shares((_classed if CLASSES[0] in own else _tallied)(own)[0])


def _shares(counts: Sequence[float]) -> Array:
    return np.asarray(np.array(counts) / (sum(counts) or 1))


def _classed(own: Features) -> tuple[list[float], float, float, float]:
    counts = [own[name] for name in CLASSES]
    return counts, sum(counts[1:]), counts[0], SEEN_TO


def _looped(own: Features) -> tuple[list[float], float, float, float]:
    counts = [own[f"loop_{name}"] for name in (*CLASSES, *WIDTHS)]
    slow = own["loop_int_div"] + own["loop_flt_div"] + own["loop_sp_fun"]
    work = sum(counts[1 : len(CLASSES)]) + (SLOW - 1) * slow + (DOUBLE - 1) * own["loop_double"] + own["loop_tensor"]
    return counts, work, own["loop_bytes"] / WORD_BYTES, LOOPS_SEEN_TO


def _tallied(own: Features) -> tuple[list[float], float, float, float]:
    counts = [sum(own.get(opcode, 0) for opcode in group) for group in OPCODES.values()]
    counts += [own[name] for name in (SPACES if "global" in own else ACCESSES)]
    # Accesses at constant offsets from one address mostly hit the cache, so only those with their own are traffic.
    traffic = min(own.get("global", own["ld"] + own["st"]), sum(own.get(opcode, 0) for opcode in ADDRESSING))
    return counts, sum(counts) - traffic, traffic, SEEN_TO
