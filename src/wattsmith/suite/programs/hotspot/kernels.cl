// A thread keeps a short column in registers, and its neighbours to the sides are cached. No load hangs on a branch,
// so all can be in flight at once.
KERNEL void advance(GLOBAL float *RESTRICT after, GLOBAL const float *RESTRICT before,
                    GLOBAL const float *RESTRICT power, int nx, int ny, float heating, float along_x, float along_y,
                    float to_air, float air) {
    int x = GLOBAL_ID(0), top = GLOBAL_ID(1) * ROWS;
    if (x >= nx || top >= ny) return;
    int west = max(x - 1, 0), east = min(x + 1, nx - 1);
    float kept = 1.0f - (2.0f * (along_x + along_y) + to_air), from_air = to_air * air, column[ROWS + 2], next[ROWS];
    #pragma unroll
    for (int i = 0; i < ROWS + 2; i++) column[i] = before[min(max(top + i - 1, 0), ny - 1) * nx + x];
    #pragma unroll
    for (int i = 0; i < ROWS; i++) {
        int row = min(top + i, ny - 1) * nx;
        next[i] = from_air + heating * power[row + x] + along_x * (before[row + west] + before[row + east]) +
                  along_y * (column[i] + column[i + 2]) + kept * column[i + 1];
    }
    #pragma unroll
    for (int i = 0; i < ROWS; i++)
        if (top + i < ny) after[(top + i) * nx + x] = next[i];
}
