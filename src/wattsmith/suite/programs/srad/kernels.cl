// Groups have 256 threads. Their two sums end in sums[0] and sums[256], for the first thread to read.
FUNCTION void reduce(LOCAL float *sums, float sum, float squares) {
    int me = LOCAL_ID(0);
    sums[me] = sum, sums[256 + me] = squares;
    for (int apart = 64; apart > 0; apart /= 4) {
        SYNC();
        if (me < apart) {
            LOCAL float *own = sums + me;
            own[0] = (own[0] + own[apart]) + (own[2 * apart] + own[3 * apart]);
            own[256] = (own[256] + own[256 + apart]) + (own[256 + 2 * apart] + own[256 + 3 * apart]);
        }
    }
}

FUNCTION void report(GLOBAL float *partial, LOCAL float *sums, float sum, float squares) {
    reduce(sums, sum, squares);
    int at = 2 * (GROUP_ID(1) * GROUP_COUNT(0) + GROUP_ID(0));
    if (LOCAL_ID(0) == 0) partial[at] = sums[0], partial[at + 1] = sums[256];
}

// Each tile's sum, and sum of squares.
KERNEL void survey(GLOBAL float *RESTRICT partial, GLOBAL const float *RESTRICT image, int nx, int ny) {
    SHARED float sums[512];
    int x = GROUP_ID(0) * WIDE + LOCAL_ID(0) % WIDE, y = GROUP_ID(1) * TALL + LOCAL_ID(0) / WIDE;
    float sum = 0.0f, squares = 0.0f;
    #pragma unroll
    for (int i = 0; i < TALL; i += 256 / WIDE) {
        float value = x < nx && y + i < ny ? image[(y + i) * nx + x] : 0.0f;
        sum += value, squares += value * value;
    }
    report(partial, sums, sum, squares);
}

// One group. The speckle stays on the device.
KERNEL void measure(GLOBAL float *RESTRICT speckle, GLOBAL const float2 *RESTRICT partial, int tiles, int nx, int ny,
                    int iteration) {
    SHARED float sums[512];
    float sum = 0.0f, squares = 0.0f;
    #pragma unroll 8
    for (int at = LOCAL_ID(0); at < tiles; at += 256) {
        float2 both = partial[at];
        sum += both.x, squares += both.y;
    }
    reduce(sums, sum, squares);
    if (LOCAL_ID(0) == 0) speckle[iteration] = sums[256] / sums[0] * ((float)(nx * ny) / sums[0]) - 1.0f;
}

// Conductances never leave local memory: a tile works out those of the next row and column too, and so needs a
// border of one pixel before it and two after. It also surveys what it writes, for the next iteration.
#define PITCH (WIDE + 3)
KERNEL void diffuse(GLOBAL float *RESTRICT after, GLOBAL float *RESTRICT partial, GLOBAL const float *RESTRICT before,
                    GLOBAL const float *RESTRICT speckle, int nx, int ny, float rate, int iteration) {
    SHARED float tile[(TALL + 3) * PITCH], conductance[(TALL + 2) * PITCH], sums[512];
    int me = LOCAL_ID(0), left = GROUP_ID(0) * WIDE, top = GROUP_ID(1) * TALL;
    #pragma unroll
    for (int first = 0; first < (TALL + 3) * PITCH; first += 256) {
        int at = first + me, y = top - 1 + at / PITCH, x = left - 1 + at % PITCH;
        float value = before[min(max(y, 0), ny - 1) * nx + min(max(x, 0), nx - 1)];
        if (at < (TALL + 3) * PITCH) tile[at] = value;
    }
    float q0 = speckle[iteration], sum = 0.0f, squares = 0.0f;
    SYNC();
    for (int at = PITCH + me; at < (TALL + 2) * PITCH; at += 256) {  // the outermost columns' are never used
        float here = tile[at], north = tile[at - PITCH] - here, south = tile[at + PITCH] - here;
        float west = tile[at - 1] - here, east = tile[at + 1] - here;
        float bend = 0.25f * (north + south + west + east), level = (here + bend) * (here + bend);
        float spread = 0.5f * (north * north + south * south + west * west + east * east) - bend * bend;
        conductance[at] = fmin(q0 * (1.0f + q0) * level / (q0 * q0 * level + spread), 1.0f);
    }
    SYNC();
    int x = me % WIDE;
    for (int y = me / WIDE; y < TALL; y += 256 / WIDE) {
        int at = (y + 1) * PITCH + x + 1;
        float here = tile[at], flow = conductance[at] * ((tile[at - PITCH] - here) + (tile[at - 1] - here));
        flow += conductance[at + PITCH] * (tile[at + PITCH] - here) + conductance[at + 1] * (tile[at + 1] - here);
        float value = here + 0.25f * rate * flow;
        if (left + x < nx && top + y < ny) {
            after[(top + y) * nx + left + x] = value;
            sum += value, squares += value * value;
        }
    }
    report(partial, sums, sum, squares);
}
