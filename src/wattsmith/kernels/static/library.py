"""What OpenCL's built-in functions count as, where they are given no body."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from wattsmith.kernels.static import opcodes
from wattsmith.kernels.static.program import GLOBAL, MemoryAccess, Step
from wattsmith.kernels.static.tally import arithmetic

PREFIX = "__counted_"
TABLE = Path(__file__).with_name("library.txt")
COUNTED = re.compile(rf"{PREFIX}(\w+)__([a-z]+)")
FREE = re.compile(r"_Z\d+(get_|barrier|\w*_barrier|\w*mem_fence|prefetch|wait_group)|__translate_sampler|v?printf$")
BITS = {"half": 16, "double": 64}
NOT_SPECIAL = {
    "round": (),
    "mul_hi": ("int_mul",),
    "ldexp": ("flt_mul",),
    **dict.fromkeys(("fmod", "remainder", "native_divide", "native_recip"), ("flt_div",)),
}


@cache
def _table() -> dict[str, dict[str, int]]:
    """The opcodes of CUDA's function for each of OpenCL's, from lines such as `rsqrt float: rsqrt.f32=1`."""
    rows = (line.split(": ") for line in TABLE.read_text(encoding="utf-8").splitlines() if not line.startswith("#"))
    return {name: {one: int(n) for one, n in re.findall(r"(\S+)=(\d+)", listed)} for name, listed in rows}


def knows(name: str) -> bool:
    return f"{name} float" in _table()


def in_ir(callee: str) -> Sequence[Step] | None:
    """A mathematical function is one special function, as in the paper."""
    if found := COUNTED.fullmatch(callee):
        classes = () if found[1].startswith("get_") else NOT_SPECIAL.get(found[1], ("sp_fun",))
        return [Step(counts=arithmetic(classes, 1, BITS.get(found[2], 32)))]
    return _in_both(callee)


def in_ptx(callee: str) -> Sequence[Step] | None:
    """A mathematical function is the instructions that NVRTC gives for it."""
    found = COUNTED.fullmatch(callee)
    if not found:
        return _in_both(callee)
    listed = _table().get(f"{found[1]} {found[2]}") or _table().get(f"{found[1]} float", {"mul.hi.s32": 1})
    return [Step(counts={name: n * each for name, each in opcodes.counts(one).items()}) for one, n in listed.items()]


def _in_both(callee: str) -> Sequence[Step] | None:
    if re.match(r"_Z\d+(read|write)_image", callee):
        return [Step(accesses=(MemoryAccess(GLOBAL, 4, 16),))]
    return [] if FREE.match(callee) else None
