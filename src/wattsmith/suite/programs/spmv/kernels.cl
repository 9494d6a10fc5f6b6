// A thread a row. Those of a slice read side by side and finish together.
KERNEL void multiply(GLOBAL float *RESTRICT after, GLOBAL const float *RESTRICT before,
                     GLOBAL const float *RESTRICT values, GLOBAL const int *RESTRICT columns,
                     GLOBAL const int *RESTRICT slices, GLOBAL const int *RESTRICT order, int rows) {
    int slot = GLOBAL_ID(0);
    if (slot >= rows) return;
    int end = slices[slot / SLICE + 1];
    float sum = 0.0f;
    #pragma unroll 4
    for (int at = slices[slot / SLICE] + slot % SLICE; at < end; at += SLICE) sum += values[at] * before[columns[at]];
    after[order[slot]] = sum;
}
