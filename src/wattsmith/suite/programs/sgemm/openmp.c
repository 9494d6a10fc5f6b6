#include <stdint.h>
#include <string.h>

// ROWS by two vectors of sums take three quarters of the registers.
#if defined __AVX512F__
enum { LANES = 16, ROWS = 12 };
#elif defined __AVX__
enum { LANES = 8, ROWS = 6 };
#elif defined __aarch64__
enum { LANES = 4, ROWS = 12 };
#else
enum { LANES = 4, ROWS = 6 };
#endif
enum { COLUMNS = 2 * LANES, TALL = 96, WIDE = 256 };  // a slab of WIDE columns stays in a core's second cache
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

static int least(int a, int b) { return a < b ? a : b; }

// A panel of a times a panel of b, of which so many rows and columns lie inside c.
static void multiply(float *c, long n, const float *a, const Vector *b, int depth, int rows, int columns, int adding) {
    Vector sums[ROWS][2];
    #pragma GCC unroll 12
    for (int i = 0; i < ROWS; i++) {
        sums[i][0] = sums[i][1] = (Vector){0};
        if (i < rows) __builtin_prefetch(c + i * n, 1), __builtin_prefetch(c + i * n + columns - 1, 1);
    }
    for (int p = 0; p < depth; p++, a += ROWS, b += 2) {
        #pragma GCC unroll 12
        for (int i = 0; i < ROWS; i++) sums[i][0] += a[i] * b[0], sums[i][1] += a[i] * b[1];
    }
    float edge[ROWS][COLUMNS];
    int whole = rows == ROWS && columns == COLUMNS;
    #pragma GCC unroll 12
    for (int i = 0; i < ROWS; i++) {
        Vector *into = (Vector *)(whole ? c + i * n : edge[i]);
        if (whole && adding) into[0] += sums[i][0], into[1] += sums[i][1];
        else into[0] = sums[i][0], into[1] = sums[i][1];
    }
    if (whole) return;
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++) c[i * n + j] = edge[i][j] + (adding ? c[i * n + j] : 0);
}

void run(const float *a, const float *b, float *c, float *packed, int m, int n, int k, int slab) {
    float *of_b = packed + -(uintptr_t)packed % 64 / sizeof(float);
    float *of_a = of_b + (long)(n + COLUMNS - 1) / COLUMNS * COLUMNS * slab;
    #pragma omp parallel
    for (int done = 0; done < k; done += slab) {
        long depth = least(slab, k - done);
        #pragma omp for nowait
        for (int left = 0; left < n; left += COLUMNS)
            for (int p = 0; p < depth; p++) {
                float *into = of_b + left * depth + p * COLUMNS;
                const float *from = b + (long)(done + p) * n + left;
                if (left + COLUMNS <= n) memcpy(into, from, COLUMNS * sizeof(float));
                else for (int j = 0; j < COLUMNS; j++) into[j] = left + j < n ? from[j] : 0;
            }
        #pragma omp for
        for (int top = 0; top < m; top += ROWS)
            for (int p = 0; p < depth; p++)
                for (int i = 0; i < ROWS; i++)
                    of_a[top * depth + p * ROWS + i] = top + i < m ? a[(long)(top + i) * k + done + p] : 0;
        #pragma omp for collapse(2) schedule(dynamic)
        for (int left = 0; left < n; left += WIDE)
            for (int top = 0; top < m; top += TALL)
                for (long i = top; i < least(top + TALL, m); i += ROWS)
                    for (long j = left; j < least(left + WIDE, n); j += COLUMNS)
                        multiply(c + i * n + j, n, of_a + i * depth, (const Vector *)(of_b + j * depth), depth,
                                 least(ROWS, m - i), least(COLUMNS, n - j), done);
    }
}
