// From a place to the nearest of so many points, along one axis.
FUNCTION float gap(float place, int first, int count, float spacing) {
    return fmax(fabs(place - spacing * (first + 0.5f * (count - 1))) - spacing * 0.5f * (count - 1), 0.0f);
}

// A group sifts the bins around its box of points for atoms in reach, and lists them in local memory. Then a thread
// sums the list for a column of points. Where atoms are too dense for the list, that takes several rounds.
KERNEL void gather(GLOBAL float *RESTRICT potential, GLOBAL const float4 *RESTRICT atoms,
                   GLOBAL const int *RESTRICT starts, int nx, int ny, int nz, int bin, float spacing, float cutoff) {
    SHARED float4 listed[ROOM];
    SHARED int count;
    int me = LOCAL_ID(1) * WIDE + LOCAL_ID(0), x = GLOBAL_ID(0), y = GLOBAL_ID(1);
    int left = GROUP_ID(0) * WIDE, top = GROUP_ID(1) * TALL, front = GROUP_ID(2) * DEEP;
    int reach = (int)ceil(cutoff / spacing), bins_x = (nx + bin - 1) / bin, bins_y = (ny + bin - 1) / bin;
    int low_x = max(left - reach, 0) / bin, span_x = min(left + WIDE - 1 + reach, nx - 1) / bin + 1 - low_x;
    int low_y = max(top - reach, 0) / bin, span_y = min(top + TALL - 1 + reach, ny - 1) / bin + 1 - low_y;
    int low_z = max(front - reach, 0) / bin, span_z = min(front + DEEP - 1 + reach, nz - 1) / bin + 1 - low_z;
    float limit = cutoff * cutoff, inverse = 1.0f / limit, sums[DEEP];
    #pragma unroll
    for (int i = 0; i < DEEP; i++) sums[i] = 0.0f;
    int row = me, at = 0, end = 0, found;  // a row of bins is one run of atoms, and falls to one thread
    do {
        if (me == 0) count = 0;
        SYNC();
        while (at < end || row < span_y * span_z) {
            if (at == end) {
                int first = ((low_z + row / span_y) * bins_y + low_y + row % span_y) * bins_x + low_x;
                at = starts[first], end = starts[first + span_x], row += WIDE * TALL;
                continue;
            }
            float4 atom = atoms[at];
            float dx = gap(atom.x, left, WIDE, spacing), dy = gap(atom.y, top, TALL, spacing);
            float dz = gap(atom.z, front, DEEP, spacing);
            if (dx * dx + dy * dy + dz * dz < limit) {
                int slot = atomic_add(&count, 1);
                if (slot >= ROOM) break;  // this atom waits for the next round
                listed[slot] = atom;
            }
            at++;
        }
        SYNC();
        found = count;
        for (int slot = 0; slot < min(found, ROOM); slot++) {
            float4 atom = listed[slot];
            float dx = spacing * x - atom.x, dy = spacing * y - atom.y, flat = dx * dx + dy * dy;
            #pragma unroll
            for (int i = 0; i < DEEP; i++) {
                float dz = spacing * (front + i) - atom.z, square = flat + dz * dz;
                float fade = fmax(1.0f - square * inverse, 0.0f);
                sums[i] += atom.w * rsqrt(square) * (fade * fade);
            }
        }
        SYNC();
    } while (found > ROOM);
    #pragma unroll
    for (int i = 0; i < DEEP; i++)
        if (x < nx && y < ny && front + i < nz) potential[((front + i) * ny + y) * nx + x] = sums[i];
}
