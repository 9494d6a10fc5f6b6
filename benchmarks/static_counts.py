"""How close the counts of OpenCL C through clang are to those of CUDA through NVRTC, on the suite's kernels.

With --library, print the table of mathematical functions, src/wattsmith/kernels/static/library.txt, instead.
"""

import argparse
import re
import resource
import statistics
from collections import Counter

from wattsmith.kernels import nvrtc
from wattsmith.kernels.static import opcodes, tally
from wattsmith.kernels.static.cuda import CAPABILITY
from wattsmith.kernels.static.extract import count_source
from wattsmith.suite import catalog

UNARY = """acos acosh asin asinh atan atanh cbrt cos cosh cospi erf erfc exp exp2 exp10 expm1 lgamma log log2 log10
log1p logb round rsqrt sin sinh sinpi tan tanh tgamma"""
CALLS = {
    **{name: f"{name}(x)" for name in UNARY.split()},
    **{name: f"{name}(x, y)" for name in ("atan2", "fmod", "hypot", "nextafter", "pow", "remainder")},
    "powr": "pow(x, y)",
    "pown": "pow(x, y)",
    "rootn": "pow(x, 1 / y)",
    "ldexp": "ldexp(x, (int)y)",
}
NATIVE = {
    **{name: f"__{name}f(x)" for name in ("cos", "exp", "exp10", "log", "log2", "log10", "sin", "tan")},
    "exp2": "exp2f(x)",
    "rsqrt": "rsqrtf(x)",
    "powr": "__powf(x, y)",
    "divide": "__fdividef(x, y)",
}


def library():
    print(
        "# The PTX opcodes of CUDA's function for each of OpenCL's. From: python benchmarks/static_counts.py --library"
    )
    rows = [(name, kind, call) for name, call in CALLS.items() for kind in ("float", "double")]
    for name, kind, call in rows + [(f"native_{name}", "float", call) for name, call in NATIVE.items()]:
        source = f"__global__ void k({kind} *out, {kind} x, {kind} y) {{ *out = {call}; }}"
        text = nvrtc.ptx_of(source, [f"--gpu-architecture=compute_{CAPABILITY}"])
        found = re.findall(r"^[\s{]*([a-z][\w.]+)\s[^\n]*;", text, re.MULTILINE)
        own = (one for one in found if not re.match(r"(ld|st)\.param|st\.global|cvta\.to\.global|call", one))
        listed = Counter(re.sub(r"\.(r[nzmp]i?|ftz|approx|sat|uni|nc|lo|wide)\b", "", one) for one in own)
        listed = Counter(re.sub(r"^(setp|cvt)\..*\.", r"\1.", one) for one in listed.elements())
        print(f"{name} {kind}:", *(f"{one}={count}" for one, count in sorted(listed.items())))


def distance(a, b, names):
    """The share of the instructions that would have to change their class."""
    totals = [sum(one[name] for name in names) or 1 for one in (a, b)]
    return sum(abs(a[name] / totals[0] - b[name] / totals[1]) for name in names) / 2


def cpu_s():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def compare():
    rows, slowest = [], Counter()
    print(
        f"{'kernel':28} classes  looped opcodes  instructions  loop_flops  loop_bytes   (the last three: OpenCL/CUDA)"
    )
    for program in catalog.names():
        counted = {}
        for route in (("opencl", "ir"), ("opencl", "ptx"), ("cuda", "ptx")):
            start = cpu_s()
            counted[route] = {one.name: one.features for one in count_source(catalog.kernel_source(program), *route)}
            slowest[route] = max(slowest[route], cpu_s() - start)
        for name, a in counted["opencl", "ptx"].items():
            b = counted["cuda", "ptx"][name]
            groups = (tally.CLASSES, [f"loop_{one}" for one in tally.CLASSES], opcodes.OPCODES)
            ratios = [max(a[one], 1) / max(b[one], 1) for one in ("instructions", "loop_flops", "loop_bytes")]
            rows.append([*(distance(a, b, names) for names in groups), *ratios])
            print(f"{program + ' ' + name:28}", *(f"{one:7.2f}" for one in rows[-1]))
    for summary in (min, statistics.median, max):
        print(f"{summary.__name__:28}", *(f"{summary(column):7.2f}" for column in zip(*rows, strict=True)))
    for route, seconds in slowest.items():
        print(f"{route[0]} to {route[1]}: at most {seconds:.2f} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", action="store_true")
    library() if parser.parse_args().library else compare()
