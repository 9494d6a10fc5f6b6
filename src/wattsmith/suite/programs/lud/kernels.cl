// Finishes SIDE rows and columns from `first`. `before` has had the updates of the columns up to `done`.
// A group takes one tile right of the diagonal and one below it. Each also eliminates the diagonal tile for itself,
// which is quicker than waiting for another launch. What is read of `factors` is not written here.
KERNEL void eliminate(GLOBAL float *factors, GLOBAL const float *RESTRICT before, int n, int done, int first) {
    SHARED float corner[SIDE][SIDE], right[SIDE][SIDE], below[SIDE][SIDE];
    int x = LOCAL_ID(0), y = LOCAL_ID(1), own = first + SIDE * (GROUP_ID(0) + 1);
    // Past the edge the last row or column is read again. It reaches nothing that is stored.
    int near_x = min(first + x, n - 1), far_x = min(own + x, n - 1);
    for (int i = y; i < SIDE; i += 8) {
        int near_row = min(first + i, n - 1) * n, far_row = min(own + i, n - 1) * n;
        float to_corner = 0.0f, to_right = 0.0f, to_below = 0.0f;
        #pragma unroll 8
        for (int p = done; p < first; p++) {
            float lower = factors[near_row + p], upper = factors[p * n + near_x];
            to_corner += lower * upper;
            to_right += lower * factors[p * n + far_x];
            to_below += factors[far_row + p] * upper;
        }
        corner[i][x] = max(i, x) < n - first ? before[near_row + near_x] - to_corner : i == x ? 1.0f : 0.0f;
        right[i][x] = before[near_row + far_x] - to_right;
        below[i][x] = before[far_row + near_x] - to_below;
    }
    SYNC();
    // A column is divided by its pivot only at the end, so a step writes nothing that another thread reads in it.
    for (int p = 0; p < SIDE - 1; p++) {
        float inverse = 1.0f / corner[p][p], of_corner = corner[p][x] * inverse, of_right = right[p][x] * inverse;
        #pragma unroll
        for (int j = 0; j < SIDE / 8; j++) {
            int i = y + 8 * j;
            if (i > p) right[i][x] -= corner[i][p] * of_right;
            if (i > p && x > p) corner[i][x] -= corner[i][p] * of_corner;
            if (x > p) below[i][x] -= below[i][p] * of_corner;
        }
        SYNC();
    }
    for (int i = y; i < SIDE; i += 8) {
        if (GROUP_ID(0) == 0 && max(i, x) < n - first)
            factors[(first + i) * n + first + x] = i > x ? corner[i][x] / corner[x][x] : corner[i][x];
        if (own + x < n) factors[(first + i) * n + own + x] = right[i][x];
        if (own + i < n) factors[(own + i) * n + first + x] = below[i][x] / corner[x][x];
    }
}

// Takes the product of a block's columns of L and rows of U from all that lies beyond. `rest` may be `before`.
// 32 by 8 threads cover 64 rows and 128 columns, with 8 by 4 sums each.
KERNEL void update(GLOBAL float *rest, GLOBAL const float *before, GLOBAL const float *RESTRICT factors, int n,
                   int done) {
    SHARED float lower[64][32], upper[32][128];
    int x = LOCAL_ID(0), y = LOCAL_ID(1);
    int top = done + BLOCK + 64 * GROUP_ID(1) + y, left = done + BLOCK + 128 * GROUP_ID(0) + x;
    float sums[32];
    #pragma unroll
    for (int s = 0; s < 32; s++) sums[s] = 0.0f;
    for (int part = 0; part < BLOCK; part += 32) {
        #pragma unroll
        for (int i = 0; i < 64; i += 8) lower[y + i][x] = factors[min(top + i, n - 1) * n + done + part + x];
        #pragma unroll
        for (int s = 0; s < 16; s++) {
            int p = y + s / 4 * 8, j = s % 4 * 32;
            upper[p][x + j] = factors[(done + part + p) * n + min(left + j, n - 1)];
        }
        SYNC();
        #pragma unroll 4
        for (int p = 0; p < 32; p++) {
            #pragma unroll
            for (int s = 0; s < 32; s++) sums[s] += lower[y + s / 4 * 8][p] * upper[p][x + s % 4 * 32];
        }
        SYNC();
    }
    // All loads come before the stores, which the compiler could not move them past.
    #pragma unroll
    for (int s = 0; s < 32; s++) {
        int row = top + s / 4 * 8, column = left + s % 4 * 32;
        if (row < n && column < n) sums[s] = before[row * n + column] - sums[s];
    }
    #pragma unroll
    for (int s = 0; s < 32; s++) {
        int row = top + s / 4 * 8, column = left + s % 4 * 32;
        if (row < n && column < n) rest[row * n + column] = sums[s];
    }
}
