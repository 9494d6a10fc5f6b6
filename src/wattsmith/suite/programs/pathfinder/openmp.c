#include <limits.h>
#include <stdint.h>
#include <string.h>

enum { KEPT = 3008, GHOSTS = 32, TILE = KEPT + 2 * GHOSTS };  // two rows of costs stay in the nearest cache

static inline int min(int a, int b) { return a < b ? a : b; }

static void advance(int *restrict after, const int *restrict before, uint8_t *restrict turns,
                    const uint8_t *restrict weights, int width) {
    #pragma omp simd
    for (int at = 0; at < width; at++) {
        int left = before[at - 1], above = before[at], right = before[at + 1], side = min(left, right);
        after[at] = min(above, side) + weights[at];
        turns[at] = above <= side ? 0 : left <= right ? 1 : 2;
    }
}

// A tile goes down GHOSTS rows without hearing from its neighbours. With each row one more column on either side goes
// wrong, so tiles overlap by that many, and only the middle is kept.
static void descend(int *after, const int *before, uint8_t *turns, const uint8_t *weights, int rows, int columns,
                    int top, int first) {
    int kept = min(KEPT, columns - first), margin = min(GHOSTS, first), start = first - margin;
    int width = min(first + KEPT + GHOSTS, columns) - start, now = 0;
    _Alignas(64) int lines[2][16 + TILE + 16];
    uint8_t turned[TILE];
    int *costs[2] = {lines[0] + 16, lines[1] + 16};
    for (int at = 0; at < width; at++) costs[0][at] = top ? before[start + at] : 0;
    costs[0][-1] = costs[1][-1] = costs[0][width] = costs[1][width] = INT_MAX;
    for (long row = top; row < min(top + GHOSTS, rows); row++, now = !now) {
        if (row + 1 < rows)  // a tile's rows are too short for the processor to see them coming
            for (int at = 0; at < width; at += 64) {
                __builtin_prefetch(weights + (row + 1) * columns + start + at, 0, 2);
                __builtin_prefetch(turns + (row + 1) * columns + start + at, 0, 2);
            }
        advance(costs[!now], costs[now], turned, weights + row * columns + start, width);
        memcpy(turns + row * columns + first, turned + margin, kept);
    }
    memcpy(after + first, costs[now] + margin, kept * sizeof(int));
}

void run(const uint8_t *weights, int *costs, int *spare, uint8_t *turns, int rows, int columns) {
    #pragma omp parallel
    for (int top = 0; top < rows; top += GHOSTS) {
        int odd = (rows - 1 - top) / GHOSTS % 2;
        #pragma omp for
        for (int first = 0; first < columns; first += KEPT)
            descend(odd ? spare : costs, odd ? costs : spare, turns, weights, rows, columns, top, first);
    }
}
