#include <string.h>

enum { ROWS = 32, PLANES = 64 };  // three planes of so many rows stay in a core's cache

static void row(float *restrict after, const float *restrict before, int nx, long plane, float own, float beside) {
    after[0] = before[0];
    #pragma omp simd
    for (int x = 1; x < nx - 1; x++)
        after[x] = own * before[x] + beside * (before[x - plane] + before[x + plane] + before[x - nx] + before[x + nx] +
                                               before[x - 1] + before[x + 1]);
    after[nx - 1] = before[nx - 1];
}

void run(const float *grid, float *result, float *spare, int nx, int ny, int nz, int sweeps, float own, float beside) {
    long plane = (long)nx * ny;
    const float *before = grid;
    for (int left = sweeps - 1; left >= 0; left--) {
        float *after = left % 2 ? spare : result;
        #pragma omp parallel for collapse(2)
        for (int front = 0; front < nz; front += PLANES)
            for (int top = 0; top < ny; top += ROWS)
                for (int z = front; z < front + PLANES && z < nz; z++)
                    for (int y = top; y < top + ROWS && y < ny; y++) {
                        long at = z * plane + (long)y * nx;
                        if (z == 0 || z == nz - 1 || y == 0 || y == ny - 1) memcpy(after + at, before + at, nx * sizeof(float));
                        else row(after + at, before + at, nx, plane, own, beside);
                    }
        before = after;
    }
}
