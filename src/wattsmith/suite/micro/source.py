"""A micro-benchmark's kernel, for OpenCL and CUDA alike."""

from collections.abc import Iterator, Sequence
from string import Template

from wattsmith.kernels.base import with_macros
from wattsmith.suite.catalog import HERE
from wattsmith.suite.micro.benchmarks import Benchmark

GROUP = 256
NATIVE = """\
#ifdef __CUDACC__
#define native_exp2 exp2f
#define native_log2 __log2f
#define native_sin __sinf
#endif
"""
DOUBLE = """\
#ifndef __CUDACC__
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
"""


def source(benchmarks: Sequence[Benchmark]) -> str:
    head = (HERE / "dialect.h").read_text() + NATIVE
    if any("double" in one.parts for one in benchmarks):
        head += DOUBLE
    return head + with_macros("".join(line + "\n" for one in benchmarks for line in _kernel(one)), {"GROUP": GROUP})


def _kernel(benchmark: Benchmark) -> Iterator[str]:
    """A group has a tile of each array, with a row for each value, so that every access is coalesced.

    All are loaded at once, since one load a thread leaves memory idle while it waits.
    """
    parts = benchmark.parts
    arrays = (f"GLOBAL {kind} *RESTRICT {kind}_out, GLOBAL const {kind} *RESTRICT {kind}_in" for kind in parts)
    yield f"KERNEL void {benchmark.kernel}({', '.join(arrays)}) {{"
    if "mem_loc" in benchmark.rounds:  # volatile, or a value that was just stored would not be loaded
        yield "    SHARED uint cells[4 * GROUP];"
        yield "    volatile LOCAL uint *cell = cells + LOCAL_ID(0);"
    for kind, own in parts.items():
        yield f"    int {kind}_at = GROUP_ID(0) * {4 * len(own)} * GROUP + LOCAL_ID(0);"
        yield f"    {kind}_in += {kind}_at, {kind}_out += {kind}_at;"
        yield from (f"    {kind} {kind}_{row} = {kind}_in[{row} * GROUP];" for row in range(4 * len(own)))
    if benchmark.trips > 1:
        yield "    #pragma unroll 1"
        yield f"    for (int trip = 0; trip < {benchmark.trips}; trip++) {{"
        yield from (f"        {line}" for line in _rounds(benchmark))
        yield "    }"
    else:
        yield from (f"    {line}" for line in _rounds(benchmark))
    for kind, own in parts.items():
        yield from (f"    {kind}_out[{row} * GROUP] = {kind}_{row};" for row in range(4 * len(own)))
    yield "}"


def _rounds(benchmark: Benchmark) -> list[str]:
    """The parts are interleaved evenly, so that their pipes work at once."""
    lines = []
    for kind, own in benchmark.parts.items():
        for at, part in enumerate(own):
            names = {letter: f"{kind}_{4 * at + row}" for row, letter in enumerate("abcd")}
            texts = [Template(text).substitute(names, type=kind) for text, _ in part.pattern.rounds]
            lines += [(done / part.rounds, texts[done % len(texts)]) for done in range(part.rounds)]
    return [text for _, text in sorted(lines, key=lambda line: line[0])]
