#define DEPTH 8   // of k, in local memory at a time
#define PITCH 33  // quads in a line of a's transposed tile. The odd one keeps its stores off each other's banks

// Four neighbours in a row, with zeros outside the matrix. It is one load wherever that is aligned.
FUNCTION float4 fetch(GLOBAL const float *matrix, int row, int column, int rows, int columns) {
    int at = row * columns + column, left = row < rows ? columns - column : 0;
    if (left >= 4 && (at & 3) == 0) return *(GLOBAL const float4 *)(matrix + at);
    return make_float4(left > 0 ? matrix[at] : 0.0f, left > 1 ? matrix[at + 1] : 0.0f,
                       left > 2 ? matrix[at + 2] : 0.0f, left > 3 ? matrix[at + 3] : 0.0f);
}

FUNCTION void add(float4 *sum, float factor, float4 quad) {
    sum->x += factor * quad.x, sum->y += factor * quad.y, sum->z += factor * quad.z, sum->w += factor * quad.w;
}

// 256 threads make 128 by 128 of c. Each keeps 8 by 8 in registers, as four squares that lie 64 apart, so that
// neighbours read neighbouring quads. The next tiles are fetched while these are multiplied, into a second buffer.
KERNEL void multiply(GLOBAL float *RESTRICT c, GLOBAL const float *RESTRICT a, GLOBAL const float *RESTRICT b, int m,
                     int n, int k) {
    SHARED float4 of_a[2][DEPTH * PITCH], of_b[2][DEPTH * 32];
    int me = LOCAL_ID(0), x = me & 15, y = me >> 4, top = GROUP_ID(1) * 128, left = GROUP_ID(0) * 128;
    int a_row = me >> 1, a_column = (me & 1) * 4, b_row = me >> 5, b_column = (me & 31) * 4;
    float4 sums[16];
    #pragma unroll
    for (int i = 0; i < 16; i++) sums[i] = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
    float4 next_a = fetch(a, top + a_row, a_column, m, k), next_b = fetch(b, b_row, left + b_column, k, n);
    int done = 0;
    do {
        int side = (done / DEPTH) & 1;
        LOCAL float *into = (LOCAL float *)of_a[side] + a_column * 4 * PITCH + a_row;
        into[0] = next_a.x, into[4 * PITCH] = next_a.y, into[8 * PITCH] = next_a.z, into[12 * PITCH] = next_a.w;
        of_b[side][me] = next_b;
        SYNC();  // one is enough: nobody fills this side again before all have reached the next
        done += DEPTH;
        next_a = fetch(a, top + a_row, done + a_column, m, k), next_b = fetch(b, done + b_row, left + b_column, k, n);
        #pragma unroll
        for (int p = 0; p < DEPTH; p++) {
            float4 upper = of_a[side][p * PITCH + y], lower = of_a[side][p * PITCH + 16 + y];
            float4 first = of_b[side][p * 32 + x], second = of_b[side][p * 32 + 16 + x];
            float column[8] = {upper.x, upper.y, upper.z, upper.w, lower.x, lower.y, lower.z, lower.w};
            #pragma unroll
            for (int i = 0; i < 8; i++) add(&sums[2 * i], column[i], first), add(&sums[2 * i + 1], column[i], second);
        }
    } while (done < k);
    #pragma unroll
    for (int i = 0; i < 16; i++) {
        int row = top + i / 8 * 64 + 4 * y + i / 2 % 4, column = left + i % 2 * 64 + 4 * x;
        int at = row * n + column, inside = row < m ? n - column : 0;
        if (inside >= 4 && (at & 3) == 0) *(GLOBAL float4 *)(c + at) = sums[i];
        else {
            if (inside > 0) c[at] = sums[i].x;
            if (inside > 1) c[at + 1] = sums[i].y;
            if (inside > 2) c[at + 2] = sums[i].z;
            if (inside > 3) c[at + 3] = sums[i].w;
        }
    }
}
