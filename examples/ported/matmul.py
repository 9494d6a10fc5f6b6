"""Two dimensions, tiles that divide the grid, and restrictions both as text and as a function."""

import numpy as np

import wattsmith

source = """
__kernel void product(__global float *c, __global const float *a, __global const float *b, int side) {
    int column = get_global_id(0), first_row = get_global_id(1) * tile_size_y;
    for (int row = first_row; row < first_row + tile_size_y && row < side && column < side; row++) {
        float sum = 0;
        for (int k = 0; k < side; k++) sum += a[row * side + k] * b[k * side + column];
        c[row * side + column] = sum;
    }
}"""
side = 50
a, b = np.random.default_rng(0).standard_normal((2, side, side), np.float32)

result = wattsmith.tune(
    source,
    "product",
    [np.zeros_like(a), a, b, np.int32(side)],
    {"block_size_x": [8, 16], "block_size_y": [2, 4], "tile_size_y": [2, 4]},
    global_size=[side, f"{side} / tile_size_y"],  # grid_div_y=["block_size_y", "tile_size_y"]
    local_size=["block_size_x", "block_size_y"],
    constraints=["block_size_x == block_size_y * tile_size_y", lambda p: p["block_size_y"] > 2],
    answer=[a @ b, None, None, None],
    tolerance=1e-3,
    repeats=7,
)
print(result["best_parameters"])
