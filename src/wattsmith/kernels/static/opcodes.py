"""What one PTX instruction counts as."""

import re
from collections.abc import Sequence
from functools import lru_cache

from wattsmith.kernels.static.program import GLOBAL, SHARED, UNCOUNTED, Counts, MemoryAccess
from wattsmith.kernels.static.tally import arithmetic

# The tallies of Guerreiro et al., "GPU Static Modeling Using PTX and Deep Structured Learning", IEEE Access 2019.
_OPCODES = """
    add sub mul mad mul24 mad24 sad div rem abs neg min max popc clz bfind fns brev bfe bfi dp4a dp2a add.cc addc sub.cc
    subc mad.cc madc testp copysign fma rcp sqrt rsqrt sin cos lg2 ex2 selp slct set setp and or xor not cnot lop3 shf
    shl shr mov shfl prmt ld ldu st prefetch prefetchu isspacep cvta cvt suld sust sured suq bra call ret exit bar
    bar.warp.sync membar atom red vote match.sync activemask vadd vadd2 vadd4 vsub vsub2 vsub4 vmad vavrg2 vavrg4
    vabsdiff vabsdiff2 vabsdiff4 vmin vmin2 vmin4 vmax vmax2 vmax4 vshl vshr vset vset2 vset4
"""
OPCODES = tuple(_OPCODES.split())
TYPES = (*(f"{kind}{bits}" for kind in "sub" for bits in (8, 16, 32, 64)), "f16", "f16x2", "f32", "f64", "pred")
STATE_SPACES = ("reg", "sreg", "const", "global", "local", "param", "shared", "tex")
RAW = (*OPCODES, *TYPES, *STATE_SPACES)


def _by_opcode(groups: dict[str, str]) -> dict[str, list[str]]:
    return {opcode: classes.split() for classes, opcodes in groups.items() for opcode in opcodes.split()}


INTEGER = _by_opcode(
    {
        "int_add": "add sub addc subc neg sad vadd vadd2 vadd4 vsub vsub2 vsub4 vabsdiff vabsdiff2 vabsdiff4",
        "int_mul": "mul mul24",
        "int_add int_mul": "mad mad24 madc vmad dp2a dp4a",
        "int_div": "div rem",
        "int_bw": "and or xor not cnot lop3 shl shr shf bfe bfi bfind brev bmsk popc clz fns prmt vshl vshr",
    }
)
FLOATING = _by_opcode(
    {
        "flt_add": "add sub",
        "flt_mul": "mul",
        "flt_add flt_mul": "fma mad",
        "flt_div": "div rcp",
        "sp_fun": "sqrt rsqrt sin cos lg2 ex2 tanh",
    }
)
SPACES = {"global": GLOBAL, "shared": SHARED, "local": UNCOUNTED, "const": UNCOUNTED, "param": UNCOUNTED}
TYPE = re.compile(r"(bf|tf|[subf])(1|4|8|16|32|64|128)(?:x([24]))?")
SHAPE = re.compile(r"\.m(\d{1,3})n(\d{1,3})k(\d{1,3})\b")
WARP = 32


def parts(opcode: str) -> list[str]:
    return [part.partition("::")[0] for part in opcode.split(".")]


@lru_cache(maxsize=4096)
def types(opcode: str) -> list[tuple[bool, int, int]]:
    """Of each type that it names: whether it is floating, its bits, and how many are packed together."""
    return [("f" in one[1], int(one[2]), int(one[3] or 1)) for one in map(TYPE.fullmatch, parts(opcode)) if one]


@lru_cache(maxsize=4096)
def counts(opcode: str) -> Counts:
    return {**_classes(opcode), **_raw(opcode)}


def _raw(opcode: str) -> Counts:
    """As recorded: the first word, the last if it is a type, and a state space between them."""
    first, *rest = parts(opcode)
    first = "bar" if first == "barrier" else first
    if first not in OPCODES or first in ("ret", "exit", "call"):
        return {}
    space = [one for one in rest[:-1] if one in STATE_SPACES][:1]
    return dict.fromkeys([first, *space, *(one for one in rest[-1:] if one in TYPES)], 1)


def _classes(opcode: str) -> Counts:
    first, *rest = parts(opcode)
    if not types(opcode):
        return {}  # logic on predicates is control flow
    floating, bits, lanes = types(opcode)[0]
    if (shape := SHAPE.search(opcode)) and (first == "mma" or "mma" in rest or "mma_async" in rest):
        m, n, k = map(int, shape.groups())
        each = m * n * k / (4 * WARP if first == "wgmma" else WARP) / (2 if "sp" in rest else 1)
        return {**dict.fromkeys((FLOATING if floating else INTEGER)["mad"], each), "tensor": 2 * each}
    lanes = int(first[2]) if first in ("dp2a", "dp4a") else lanes
    return arithmetic((FLOATING if floating else INTEGER).get(first, ()), lanes, bits)


def accesses(opcode: str, operands: Sequence[str]) -> tuple[MemoryAccess, ...]:
    first, *rest = parts(opcode)
    address = next((re.split(r"[\[\]+,]", one)[1].strip() for one in operands if one.startswith("[")), None)
    if address is None:
        return ()
    spaces = [SPACES[one] for one in rest if one in SPACES]
    if first == "cp" and len(spaces) == 2:
        has_size = len(operands) > 2 and re.fullmatch(r"0x[0-9a-fA-F]{1,6}|[1-9][0-9]{0,6}", operands[2])
        size = int(operands[2], 0) if has_size else 4
        return tuple(MemoryAccess(space, size / 4, size) for space in spaces)
    _, bits, packed = (types(opcode) or [(False, 32, 1)])[0]
    lanes: float = packed * next((int(one[1:]) for one in rest if one in ("v2", "v4", "v8", "x2", "x4")), 1)
    if first in ("tex", "tld4", "suld", "sust", "sured"):
        spaces = [GLOBAL]
    elif first in ("ldmatrix", "stmatrix"):
        spaces, lanes = [SHARED], 2 * lanes
    elif first == "wmma" and (shape := SHAPE.search(opcode)):
        m, n, k = map(int, shape.groups())
        lanes = (m * k if "a" in rest else k * n if "b" in rest else m * n) / WARP
    elif first not in ("ld", "ldu", "st", "atom", "red"):
        return ()
    return (MemoryAccess(spaces[0] if spaces else "", lanes, lanes * bits / 8, address),)


def caveat(opcode: str) -> str:
    if opcode.startswith("tcgen05.mma"):
        return "tcgen05.mma takes its shape at run time, and its work is not counted"
    if opcode.startswith(("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")):
        return "a bulk tensor copy takes its size at run time, and counts as one word"
    return ""
