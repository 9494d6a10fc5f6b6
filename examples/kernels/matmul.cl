// c = a b, for square matrices of any size n. A group computes a tile of c, and each thread WORK_X by WORK_Y of it.
#define TILE_X (GROUP_X * WORK_X)
#define TILE_Y (GROUP_Y * WORK_Y)

__kernel void matmul(__global float *c, __global const float *a, __global const float *b, int n) {
    __local float a_tile[TILE_Y][DEPTH], b_tile[DEPTH][TILE_X];
    int x = get_local_id(0), y = get_local_id(1);
    int left = get_group_id(0) * TILE_X, top = get_group_id(1) * TILE_Y;
    float sums[WORK_Y][WORK_X];
    for (int i = 0; i < WORK_Y; i++)
        for (int j = 0; j < WORK_X; j++) sums[i][j] = 0;  // PoCL 3.0 miscompiles an initialiser here

    int from = 0;
    do {  // PoCL 3.0 miscompiles some variants when a barrier is in a loop that might never run
        for (int i = y; i < TILE_Y; i += GROUP_Y)
            for (int k = x; k < DEPTH; k += GROUP_X)
                a_tile[i][k] = top + i < n && from + k < n ? a[(top + i) * n + from + k] : 0;
        for (int k = y; k < DEPTH; k += GROUP_Y)
            for (int j = x; j < TILE_X; j += GROUP_X)
                b_tile[k][j] = from + k < n && left + j < n ? b[(from + k) * n + left + j] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < DEPTH; k++)
            for (int i = 0; i < WORK_Y; i++)
                for (int j = 0; j < WORK_X; j++)
                    sums[i][j] += a_tile[y * WORK_Y + i][k] * b_tile[k][x * WORK_X + j];
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((from += DEPTH) < n);

    for (int i = 0; i < WORK_Y; i++)
        for (int j = 0; j < WORK_X; j++) {
            int row = top + y * WORK_Y + i, column = left + x * WORK_X + j;
            if (row < n && column < n) c[row * n + column] = sums[i][j];
        }
}

__kernel void plain(__global float *c, __global const float *a, __global const float *b, int n) {
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}
