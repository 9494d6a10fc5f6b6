#include <stdint.h>
#include <string.h>

// ROWS by two vectors of sums take half of the registers.
#if defined __AVX512F__
enum { LANES = 16, ROWS = 8 };
#elif defined __AVX__
enum { LANES = 8, ROWS = 4 };
#elif defined __aarch64__
enum { LANES = 4, ROWS = 8 };
#else
enum { LANES = 4, ROWS = 4 };
#endif
enum { PANEL = 2 * LANES, TALL = 64, WIDE = 512 };  // WIDE columns of U stay in a core's second cache
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

static int least(int a, int b) { return a < b ? a : b; }

static void eliminate(float *corner, long n, int side) {
    for (int i = 1; i < side; i++)
        for (int p = 0; p < i; p++) {
            float factor = corner[i * n + p] /= corner[p * n + p];
            #pragma omp simd
            for (int j = p + 1; j < side; j++) corner[i * n + j] -= factor * corner[p * n + j];
        }
}

// Substitution on `count` columns of U or, transposed, rows of L. It leaves them packed in `panel` for the update.
static inline void solve(float *strip, float *panel, const float *corner, long n, int block, int count, int of_l) {
    long along = of_l ? 1 : n, across = of_l ? n : 1;
    for (int p = 0; p < block; p++)
        for (int j = 0; j < PANEL; j++) panel[p * PANEL + j] = j < count ? strip[p * along + j * across] : 0;
    Vector (*lines)[2] = (Vector(*)[2])panel;
    for (int i = 0; i < block; i++) {
        Vector first = lines[i][0], second = lines[i][1];
        for (int p = 0; p < i; p++) {
            float factor = corner[i * along + p * across];
            first -= factor * lines[p][0], second -= factor * lines[p][1];
        }
        float scale = of_l ? 1 / corner[i * n + i] : 1;
        lines[i][0] = first * scale, lines[i][1] = second * scale;
    }
    for (int p = 0; p < block; p++)
        for (int j = 0; j < count; j++) strip[p * along + j * across] = panel[p * PANEL + j];
}

static void update(float *rest, long n, const float *lower, const Vector *upper, int block, int rows, int columns) {
    Vector sums[ROWS][2];
    #pragma GCC unroll 8
    for (int i = 0; i < ROWS; i++) {
        sums[i][0] = sums[i][1] = (Vector){0};
        if (i < rows) __builtin_prefetch(rest + i * n, 1), __builtin_prefetch(rest + i * n + columns - 1, 1);
    }
    for (int p = 0; p < block; p++, lower += PANEL, upper += 2) {
        #pragma GCC unroll 8
        for (int i = 0; i < ROWS; i++) sums[i][0] += lower[i] * upper[0], sums[i][1] += lower[i] * upper[1];
    }
    float edge[ROWS][PANEL];
    int whole = rows == ROWS && columns == PANEL;
    #pragma GCC unroll 8
    for (int i = 0; i < ROWS; i++) {
        Vector *into = (Vector *)(whole ? rest + i * n : edge[i]);
        if (whole) into[0] -= sums[i][0], into[1] -= sums[i][1];
        else into[0] = sums[i][0], into[1] = sums[i][1];
    }
    if (whole) return;
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++) rest[i * n + j] -= edge[i][j];
}

void run(const float *matrix, float *factors, float *packed, int n, int block) {
    float *lower = packed + -(uintptr_t)packed % 64 / sizeof(float), *upper = lower + (long)(n + PANEL) * block;
    #pragma omp parallel
    {
        #pragma omp for
        for (long i = 0; i < n; i++) memcpy(factors + i * n, matrix + i * n, n * sizeof(float));
        for (long done = 0; done < n; done += block) {
            float *corner = factors + done * n + done;
            int beyond = n - done - block;
            #pragma omp single
            eliminate(corner, n, least(block, n - done));
            if (beyond <= 0) break;
            #pragma omp for
            for (long j = 0; j < beyond; j += PANEL) {
                solve(corner + block + j, upper + j * block, corner, n, block, least(PANEL, beyond - j), 0);
                solve(corner + (block + j) * n, lower + j * block, corner, n, block, least(PANEL, beyond - j), 1);
            }
            #pragma omp for collapse(2) schedule(dynamic)
            for (int left = 0; left < beyond; left += WIDE)
                for (int top = 0; top < beyond; top += TALL)
                    for (long i = top; i < least(top + TALL, beyond); i += ROWS)
                        for (long j = left; j < least(left + WIDE, beyond); j += PANEL)
                            update(corner + (block + i) * n + block + j, n, lower + (i - i % PANEL) * block + i % PANEL,
                                   (const Vector *)(upper + j * block), block, least(ROWS, beyond - i),
                                   least(PANEL, beyond - j));
        }
    }
}
