// One step of heat flow on a grid, whose edge stays as it is. Each thread takes ROWS cells of a column.
#ifdef __CUDACC__
#define KERNEL __global__
#define GLOBAL
#define AT(axis, xyz) (blockIdx.xyz * blockDim.xyz + threadIdx.xyz)
#else
#define KERNEL __kernel
#define GLOBAL __global
#define AT(axis, xyz) get_global_id(axis)
#endif

KERNEL void stencil(GLOBAL float *after, GLOBAL const float *before, int width, int height) {
    int x = AT(0, x) + 1, top = AT(1, y) * ROWS + 1;
    if (x >= width - 1 || top >= height - 1) return;
    float above = before[(top - 1) * width + x], here = before[top * width + x];
    #pragma unroll
    for (int row = 0; row < ROWS; row++) {
        int at = (top + row) * width + x;
        if (top + row >= height - 1) break;
        if (!REUSE) above = before[at - width], here = before[at];
        float below = before[at + width];
        after[at] = 0.2f * (here + above + below + before[at - 1] + before[at + 1]);
        above = here, here = below;
    }
}

KERNEL void plain(GLOBAL float *after, GLOBAL const float *before, int width, int height) {
    int x = AT(0, x), y = AT(1, y), at = y * width + x;
    if (0 < x && x < width - 1 && 0 < y && y < height - 1)
        after[at] = 0.2f * (before[at] + before[at - width] + before[at + width] + before[at - 1] + before[at + 1]);
}
