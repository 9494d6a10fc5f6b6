#include <stdint.h>

enum { LETTERS = 20, HIGH = 256, WIDE = 512 };

static inline int max(int a, int b) { return a > b ? a : b; }
static inline int min(int a, int b) { return a < b ? a : b; }

static inline int known(const int *scores, long row, int column, int columns, int gap) {
    return row < 0 || column < 0 ? -gap * (row + column + 2) : scores[row * columns + column];
}

// With the penalties up to each column added back, gaps along a row are a running maximum: one instruction a cell
// must wait for the last, and the rest are vectors.
static void align(int *scores, const uint8_t *down, const uint8_t *across, const int *table, int rows, int columns,
                  int gap, int top, int left) {
    int width = min(WIDE, columns - left), gains[LETTERS][WIDE], lifted[WIDE + 1], from_above[WIDE];
    for (int letter = 0; letter < LETTERS; letter++)
        for (int at = 0; at < width; at++) gains[letter][at] = table[letter * LETTERS + across[left + at]] + gap;
    for (int at = 0; at <= width; at++) lifted[at] = known(scores, top - 1, left + at - 1, columns, gap) + gap * at;
    for (int row = top; row < min(top + HIGH, rows); row++) {
        const int *gain = gains[down[row]];
        int *out = scores + (long)row * columns + left;
        if (row + 2 < rows)  // a tile's rows are too short for the processor to see them coming
            for (int at = left ? -16 : 0; at < width; at += 16) __builtin_prefetch(out + 2L * columns + at, 1);
        #pragma omp simd
        for (int at = 0; at < width; at++) from_above[at] = max(lifted[at] + gain[at], lifted[at + 1] - gap);
        int best = lifted[0] = known(scores, row, left - 1, columns, gap);
        #pragma GCC unroll 8
        for (int at = 0; at < width; at++) lifted[at + 1] = best = max(best, from_above[at]);
        #pragma omp simd
        for (int at = 0; at < width; at++) out[at] = lifted[at + 1] - gap * (at + 1);
    }
}

void run(const uint8_t *down, const uint8_t *across, const int *table, int *scores, int rows, int columns, int gap) {
    int high = (rows + HIGH - 1) / HIGH, wide = (columns + WIDE - 1) / WIDE;
    #pragma omp parallel
    for (int diagonal = 0; diagonal < high + wide - 1; diagonal++) {
        #pragma omp for
        for (int tile = max(0, diagonal - wide + 1); tile <= min(diagonal, high - 1); tile++)
            align(scores, down, across, table, rows, columns, gap, tile * HIGH, (diagonal - tile) * WIDE);
    }
}
