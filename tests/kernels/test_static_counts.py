"""Static features, against small kernels that were counted by reading them."""

import csv
import math
import shutil
from functools import cache

import pytest

from tests.support.machine import ROOT
from wattsmith.kernels.static import opcodes
from wattsmith.kernels.static.extract import count_source
from wattsmith.kernels.static.tally import CLASSES, FLOPS, KINDS
from wattsmith.kernels.static.trips import GUESS
from wattsmith.suite import catalog

pytestmark = pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
ROUTES = [("opencl", "ir"), ("opencl", "ptx"), ("cuda", "ptx")]
each_route = pytest.mark.parametrize("route", ROUTES, ids="-".join)
SWEEPS = ROOT.parent / "shared/data/sweeps"

# Bodies, in the suite's dialect. Every kernel is in one source, so each compiler runs once.
ARGUMENTS = "(GLOBAL float *RESTRICT out, GLOBAL const float *RESTRICT in, GLOBAL int *ints, float x, int n, int m)"
STRAIGHT = {
    "nothing": ("", {}),
    "copy": ("out[0] = in[0];", {"mem_gl": 2}),
    "fused": ("out[0] = in[0] * x + in[1];", {"mem_gl": 3, "flt_add": 1, "flt_mul": 1}),
    "quotient": ("out[0] = (in[0] - x) / in[1];", {"mem_gl": 3, "flt_add": 1, "flt_div": 1}),
    "roots": ("out[0] = sqrt(x), out[1] = rsqrt(in[0]);", {"mem_gl": 3, "sp_fun": 2}),
    "integers": (
        "ints[0] = (n * m) ^ (ints[1] / m), ints[2] = (n + m) >> 3;",
        {"mem_gl": 3, "int_mul": 1, "int_div": 1, "int_add": 1, "int_bw": 2},
    ),
    "vector": (
        "float4 v = *(GLOBAL const float4 *)in;"
        "*(GLOBAL float4 *)out = make_float4(v.x * x, v.y * x, v.z * x, v.w * x);",
        {"mem_gl": 8, "flt_mul": 4},
    ),
    "called": ("out[0] = square(in[0]) / square(x);", {"mem_gl": 2, "flt_mul": 2, "flt_div": 1}),
    "not_inlined": ("out[0] = apart(in[0]), out[1] = apart(x);", {"mem_gl": 3, "flt_add": 2}),
    "precise": (
        "*(GLOBAL double *)out = (double)x * in[0] + 0.1;",
        {"mem_gl": 2, "flt_add": 1, "flt_mul": 1, "double": 2},
    ),
    "atomic": ("atomic_add(ints, n);", {"mem_gl": 1}),
}
ADDRESSED = {  # PTX spells out the arithmetic of addresses
    "tile": ("SHARED float t[64]; t[n] = in[0]; SYNC(); out[0] = t[m];", {"mem_gl": 2, "mem_loc": 2}),
    "own": (
        "float t[64]; for (int i = 0; i < 64; i++) t[i] = x; t[n] = 0; out[0] = t[m];",
        {"mem_gl": 1, "mem_loc": 0},
    ),
    "table": ("out[0] = TABLE[n];", {"mem_gl": 1, "mem_loc": 0}),
}
WORK = "x = x * x + 1.0f;"
EXACT = {
    "thousand": ("for (int i = 0; i < 1000; i++)", 1000),
    "odd": ("for (int i = 0; i < 1001; i++)", 1001),
    "down": ("for (int i = 900; i >= 0; i -= 3)", 301),
    "inclusive": ("for (uint i = 5; i <= 2000; i += 7)", 286),
    "billions": ("for (uint i = 0; i < 3000000000u; i++)", 3e9),
    "halving": ("for (int i = 1 << 20; i > 0; i >>= 1)", 21),
    "tripling": ("for (int i = 1; i < 100000; i *= 3)", 11),
    "nested": ("for (int j = 0; j < 300; j++) for (int i = 0; i < 500; i++)", 150000),
    "escape": ("for (int i = 0; i < 500 && x < 4.0f; i++)", 500),
    "pragma": ("\n#pragma unroll 8\nfor (int i = 0; i < 1003; i++)", 1003),
}
GUESSED = {
    "plain": ("for (int i = 0; i < n; i++)", GUESS),
    "between": ("for (int i = m; i < n; i++)", GUESS),
    "by_four": ("for (int i = 0; i < n; i += 4)", GUESS),
    "backwards": ("for (int i = n; i > 0; i--)", GUESS),
    "strided": ("for (int i = GLOBAL_ID(0); i < n; i += GLOBAL_SIZE(0))", GUESS),
    "by_sixteen": ("\n#pragma unroll 16\nfor (int i = 0; i < n; i++)", GUESS),
    "rolled": ("\n#pragma unroll 1\nfor (int i = 0; i < n; i++)", GUESS),
    "square_of": ("for (int j = 0; j < n; j++) for (int i = 0; i < n; i++)", GUESS**2),
    "mixed": ("for (int j = 0; j < 200; j++) for (int i = 0; i < n; i++)", 200 * GUESS),
    "shared_out": ("for (int i = LOCAL_ID(0); i < 65536; i += 256)", 256),
    "until": ("while (x < 1e9f)", GUESS),
}
BODIES = {
    **{name: body for name, (body, _) in (STRAIGHT | ADDRESSED).items()},
    **{name: f"{head} {WORK} out[0] = x;" for name, (head, _) in (EXACT | GUESSED).items()},
    "product": "float s = 0; for (int i = 0; i < 4096; i++) s += in[i] * in[i + n]; out[0] = s;",
    "add": "int i = GLOBAL_ID(0); if (i < n) out[i] = in[i] + ((GLOBAL float *)ints)[i];",
    "maths": "out[0] = exp(x) + log(in[0]);",
    "sine": "out[0] = sin(x);",
}
PRELUDE = """
#ifdef __CUDACC__
__constant__ float TABLE[4] = {1, 2, 4, 3};
#else
__constant float TABLE[4] = {1, 2, 4, 3};
#endif
FUNCTION float square(float x) { return x * x; }
FUNCTION __attribute__((noinline)) float apart(float x) { return x + 3.0f; }
"""


@cache
def counted(route):
    kernels = "".join(f"KERNEL void {name}{ARGUMENTS} {{ {body} }}\n" for name, body in BODIES.items())
    return {one.name: one for one in count_source((catalog.HERE / "dialect.h").read_text() + PRELUDE + kernels, *route)}


def totals(kernel):
    features = kernel.features
    return {name: round(features[name] * features["instructions"]) for name in (*CLASSES, *KINDS) if features[name]}


@each_route
def test_straight_code_is_counted_as_it_reads(route):
    assert {name: totals(counted(route)[name]) for name in STRAIGHT} == {name: row[1] for name, row in STRAIGHT.items()}
    assert not any(counted(route)[name].notes for name in STRAIGHT)


@each_route
def test_private_and_constant_memory_are_no_accesses(route):
    for name, (_, expected) in ADDRESSED.items():
        assert {one: totals(counted(route)[name]).get(one, 0) for one in expected} == expected, name


@each_route
def test_constant_trip_counts_are_found_however_the_loop_is_unrolled(route):
    found = {name: counted(route)[name].features["loop_flt_mul"] for name in EXACT}
    assert found == {name: trips for name, (_, trips) in EXACT.items()}
    assert not any(counted(route)[name].notes for name in EXACT)


@each_route
def test_other_loops_weigh_the_guess_unrolled_or_not(route):
    found = {name: counted(route)[name].features["loop_flt_mul"] for name in GUESSED}
    assert found == pytest.approx({name: trips for name, (_, trips) in GUESSED.items()}, rel=0.15)
    assert all("guessed" in counted(route)[name].notes[0] for name in GUESSED)


@each_route
def test_intensity_is_flops_a_global_byte(route):
    product, sine = counted(route)["product"].features, counted(route)["sine"].features
    assert (product["loop_flops"], product["loop_bytes"]) == (2 * 4096, 8 * 4096 + 4)
    assert product["intensity"] == pytest.approx(0.25, rel=1e-3)
    assert sine["loop_bytes"] == 4


@each_route
def test_every_kernel_has_the_same_finite_features(route):
    kernels = counted(route).values()
    assert [one.name for one in kernels] == list(BODIES)
    assert len({tuple(one.features) for one in kernels}) == 1
    for one in kernels:
        assert all(math.isfinite(value) and value >= 0 for value in one.features.values())
        assert sum(one.features[name] for name in CLASSES) == pytest.approx(0 if one.name == "nothing" else 1)


def test_a_mathematical_function_is_one_instruction_in_ir_and_cudas_expansion_in_ptx():
    ir, opencl, cuda = (totals(counted(route)["maths"]) for route in ROUTES)
    assert ir == {"mem_gl": 2, "sp_fun": 2, "flt_add": 1}
    assert opencl == pytest.approx(cuda, abs=2)


@pytest.mark.skipif(not SWEEPS.exists(), reason="needs the recorded sweeps")
def test_raw_tallies_are_those_of_the_recorded_sets():
    recorded = {}
    for name in ("gtxtitanx-apps-ptx", "v100-kernels-dcgm-ptx"):
        with (SWEEPS / f"{name}.csv").open() as file:
            row = list(csv.DictReader(file))[-1]
        recorded = {heading[7:]: float(value) for heading, value in row.items() if heading.startswith("static_")}
        assert set(recorded) <= set(opcodes.RAW)
    assert row["workload"] == "vectorAdd"
    assert {name: counted(ROUTES[2])["add"].features[name] for name in recorded} == recorded
    for name in ("ld", "st", "cvta", "global", "param", "setp", "bra", "ret", "call"):
        assert counted(ROUTES[1])["add"].features[name] == recorded[name], name


BUILT_IN = {
    "v4[0] = mad(v4[1], v4[2], v4[3]);": {"mem_gl": 16, "flt_add": 4, "flt_mul": 4},
    "vstore8(vload8(1, f) / x, 0, f);": {"mem_gl": 16, "flt_div": 8},
    "vstore3(vload3(1, l), 0, f);": {"mem_gl": 3, "mem_loc": 3},
    "f[0] = vload_half(1, h); vstore_half(x, 9, h);": {"mem_gl": 3},
    "f[0] = dot(v4[0], v4[1]);": {"mem_gl": 9, "flt_add": 3, "flt_mul": 4},
    "f[0] = length(vload2(1, f));": {"mem_gl": 3, "flt_add": 1, "flt_mul": 2, "sp_fun": 1},
    "v4[0] = native_sin(v4[1]);": {"mem_gl": 8, "sp_fun": 4},
    "f[0] = native_divide(x, f[1]);": {"mem_gl": 2, "flt_div": 1},
    "f[0] = clamp(fabs(f[1]), 0.0f, x);": {"mem_gl": 2},
    "v4[0] = select(v4[1], v4[2], isless(v4[1], v4[3]));": {"mem_gl": 16},
    "vstore4(convert_int4_rte(v4[0]), 0, i);": {"mem_gl": 8},
    "i[0] = mad24(i[1], i[2], popcount(i[3]));": {"mem_gl": 4, "int_add": 1, "int_mul": 1, "int_bw": 1},
    "atomic_inc(i); atomic_max((local int *)l, 3); atomic_cmpxchg(i, 1, 2);": {"mem_gl": 2, "mem_loc": 1},
    "h[0] = fma(h[1], h[2], h[3]);": {"mem_gl": 4, "flt_add": 1, "flt_mul": 1, "half": 2},
    "v4[0] = read_imagef(image, (int2)(0, 0)); barrier(CLK_LOCAL_MEM_FENCE);": {"mem_gl": 8},
}


@pytest.mark.parametrize("code", ["ir", "ptx"])
def test_built_in_functions_count_as_their_work(code):
    arguments = (
        "global float *f, global float4 *v4, global int *i, global half *h, local float *l, float x, image2d_t image"
    )
    source = "".join(f"kernel void k{number}({arguments}) {{ {body} }}\n" for number, body in enumerate(BUILT_IN))
    kernels = count_source("#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n" + source, "opencl", code)
    assert dict(zip(BUILT_IN, map(totals, kernels), strict=True)) == BUILT_IN
    assert not any(one.notes for one in kernels)


FLOATING = """acos(a) cbrt(a) cos(a) exp(a) exp2(a) log(a) tanh(a) pow(a,b) atan2(a,b) fmod(a,b) hypot(a,b) rsqrt(a)
sqrt(a) round(a) floor(a) ceil(a) trunc(a) rint(a) fmin(a,b) max(a,b) copysign(a,b) fdim(a,b) mix(a,b,b) step(a,b)
smoothstep(a,b,p[3]) degrees(a) sincos(a,&b) fract(a,&b) modf(a,p) sign(a)
normalize(a) distance(a,b) clamp(a,b,p[3]) fma(a,b,b) bitselect(a,b,b)"""
INTEGER = """min(a,b) clamp(a,b,p[3]) rotate(a,b) clz(a) popcount(a) mul_hi(a,b) mad_hi(a,b,b) hadd(a,b) add_sat(a,b)
bitselect(a,b,p[3]) select(a,b,p[3])"""


@pytest.mark.parametrize("code", ["ir", "ptx"])
def test_built_in_functions_are_followed_for_every_type(code):
    source = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"
    for kinds, calls in (("float double2 half float3", FLOATING), ("int uchar2 ulong short", INTEGER)):
        for kind in kinds.split():
            body = "".join(f"p[{4 + number}] = {call};" for number, call in enumerate(calls.split()))
            source += f"kernel void of_{kind}(global {kind} *p) {{ {kind} a = p[0], b = p[1]; {body} }}\n"
    assert [one.notes for one in count_source(source, "opencl", code)] == [()] * 8


@pytest.mark.parametrize("code", ["ir", "ptx"])
def test_opencl_2_and_its_generic_pointers(code):
    source = """
    __attribute__((noinline)) float elsewhere(float x);
    float both(float *a, float *b) { return a[1] + b[1]; }
    kernel void k(global float *g, local float *l, global atomic_int *n) {
        g[0] = elsewhere(both(g, l));
        atomic_fetch_add(n, 1);
    }"""
    (kernel,) = count_source(source, "opencl", code)
    assert totals(kernel) == {"mem_gl": 3, "mem_loc": 1, "flt_add": 1}
    assert kernel.notes == ("the call to elsewhere cannot be followed, and its work is not counted",)


def test_half_and_tensor_work_in_cuda():
    source = r"""
    #include <cuda_fp16.h>
    __global__ void pairs(__half2 *h) { h[0] = __hfma2(h[1], h[2], h[3]); }
    __global__ void tensor(float *c, unsigned a, unsigned b) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%5}, {%0,%1,%2,%3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a), "r"(b));
    }"""
    pairs, tensor = map(totals, count_source(source, "cuda", "ptx"))
    assert pairs == {"mem_gl": 4, "flt_add": 2, "flt_mul": 2, "half": 4}
    assert tensor == {"mem_gl": 8, "flt_add": 32, "flt_mul": 32, "tensor": 64}  # 16 * 8 * 8, among 32 threads


@pytest.mark.parametrize("program", ["sgemm", "cfd"])
def test_the_two_languages_agree_on_a_real_program(program):
    ir, opencl, cuda = (count_source(catalog.kernel_source(program), *route)[0].features for route in ROUTES)
    assert sum(abs(opencl[name] - cuda[name]) for name in CLASSES) < 0.15
    for name in ("loop_bytes", *(f"loop_{one}" for one in FLOPS[:2])):
        assert opencl[name] == pytest.approx(cuda[name], rel=0.1)
        assert ir[name] == pytest.approx(cuda[name], rel=0.25)
