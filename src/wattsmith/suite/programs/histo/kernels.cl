KERNEL void clear(GLOBAL int *counts, int bins) {
    if (GLOBAL_ID(0) < bins) counts[GLOBAL_ID(0)] = 0;
}

// The bins are far too many for local memory. But those that threads would fight over are soon full, and from then on
// are only read. Counts never fall, so a stale look costs an atomic and no more.
KERNEL void tally(GLOBAL int *counts, GLOBAL const int *RESTRICT values, int count) {
    int first = 4 * GLOBAL_ID(0);
    if (first + 4 <= count) {
        int4 quad = ((GLOBAL const int4 *)values)[GLOBAL_ID(0)];
        int x = counts[quad.x], y = counts[quad.y], z = counts[quad.z], w = counts[quad.w];
        if (x < FULL) atomic_add(counts + quad.x, 1);
        if (y < FULL) atomic_add(counts + quad.y, 1);
        if (z < FULL) atomic_add(counts + quad.z, 1);
        if (w < FULL) atomic_add(counts + quad.w, 1);
    } else {
        for (int at = first; at < count; at++) atomic_add(counts + values[at], 1);
    }
}

KERNEL void narrow(GLOBAL uchar *RESTRICT histogram, GLOBAL const int *RESTRICT counts, int bins) {
    if (GLOBAL_ID(0) < bins) histogram[GLOBAL_ID(0)] = (uchar)min(counts[GLOBAL_ID(0)], FULL);
}
