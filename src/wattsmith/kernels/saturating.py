"""A kernel that keeps every multiprocessor's FP32 pipes full, and leaves memory alone."""

import numpy as np

from wattsmith.kernels.base import Array, Code, ComputeDevice, Geometry, Language, Variant

GROUP, GROUPS_PER_UNIT, ROUNDS = 256, 32, 2048
HEADS = {
    Language.OPENCL: "__kernel void saturate(__global float *out, int rounds) { int at = get_global_id(0);",
    Language.CUDA: "__global__ void saturate(float *out, int rounds) { int at = blockIdx.x * blockDim.x + threadIdx.x;",
}
# x * x - 1.9 is chaotic and bounded, so the bits keep switching. Values that settle would draw less power.
BODY = """
    float x[8], sum = 0;
    #pragma unroll
    for (int chain = 0; chain < 8; chain++) x[chain] = (at % 1021 + 0.1f * chain) / 1024;
    for (int round = 0; round < rounds; round++) {
        #pragma unroll
        for (int step = 0; step < 64; step++) x[step % 8] = fma(x[step % 8], x[step % 8], -1.9f);
    }
    #pragma unroll
    for (int chain = 0; chain < 8; chain++) sum += x[chain];
    out[at] = sum;
}
"""


def saturating(language: Language, device: ComputeDevice) -> tuple[Variant, dict[str, Array]]:
    threads = device.units * GROUPS_PER_UNIT * GROUP
    variant = Variant(Code(HEADS[language] + BODY, "saturate"), Geometry((threads,), (GROUP,)))
    return variant, {"out": np.zeros(threads, np.float32), "rounds": np.array(ROUNDS, np.int32)}
