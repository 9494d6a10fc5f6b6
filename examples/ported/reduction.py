"""An argument in local memory, a grid that is itself a parameter, and a check of one's own for the partial sums."""

import numpy as np

import wattsmith

source = """
__kernel void total(__global float *partial, __local float *sums, __global const float *values, int count) {
    int own = get_local_id(0);
    float sum = 0;
    for (int at = get_global_id(0); at < count; at += num_blocks * block_size_x) sum += values[at];
    sums[own] = sum;
    for (int stride = block_size_x / 2; stride; stride /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own < stride) sums[own] += sums[own + stride];
    }
    if (!own) partial[get_group_id(0)] = sums[0];
}"""
values = np.random.default_rng(0).random(100_000, np.float32)


def adds_up(answer, outputs, atol=None):
    return np.isclose(outputs[0].sum(), answer[0], rtol=1e-4, atol=atol)


result = wattsmith.tune(
    source,
    "total",
    [np.zeros(16, np.float32), {"local_bytes": "4 * block_size_x"}, values, np.int32(len(values))],
    {"block_size_x": [128], "num_blocks": [4, 16]},
    global_size="num_blocks * block_size_x",  # problem_size="num_blocks", grid_div_x=[]
    local_size="block_size_x",
    answer=[values.sum(), None, None, None],
    verify=adds_up,
    repeats=7,
)
print(result["best_parameters"])
