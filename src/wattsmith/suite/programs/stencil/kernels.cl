// A thread marches along z, and keeps the planes below and above in registers. Its other neighbours are cached.
KERNEL void sweep(GLOBAL float *RESTRICT after, GLOBAL const float *RESTRICT before, int nx, int ny, int nz, float own,
                  float beside) {
    int x = GLOBAL_ID(0), y = GLOBAL_ID(1), first = GLOBAL_ID(2) * DEPTH, plane = nx * ny;
    if (x >= nx || y >= ny) return;
    int inside = x > 0 && x < nx - 1 && y > 0 && y < ny - 1, at = first * plane + y * nx + x;
    float below = first ? before[at - plane] : 0, here = before[at];
    #pragma unroll 4
    for (int z = first; z < min(first + DEPTH, nz); z++, at += plane) {
        float above = z < nz - 1 ? before[at + plane] : 0, value = here;
        if (inside && z > 0 && z < nz - 1)
            value = own * here + beside * (below + above + before[at - nx] + before[at + nx] + before[at - 1] + before[at + 1]);
        after[at] = value;
        below = here, here = above;
    }
}
