#include <stdint.h>

enum { WORDS = 32, AHEAD = 8 };

// The frontier is a set of bits and not a queue: it stays in the cache, and its nodes come out in the order of memory.
static void expand(const uint64_t *frontier, int first, int words, const int *starts, const int *targets, int *levels,
                   uint64_t *seen, int depth) {
    int listed[64 * WORDS], size = 0;
    for (int word = first; word < first + WORDS && word < words; word++)
        for (uint64_t bits = frontier[word]; bits; bits &= bits - 1) listed[size++] = 64 * word + __builtin_ctzll(bits);
    for (int at = 0; at < size; at++) {
        if (at + 2 * AHEAD < size) __builtin_prefetch(starts + listed[at + 2 * AHEAD]);
        if (at + AHEAD < size) __builtin_prefetch(targets + starts[listed[at + AHEAD]]);
        for (int edge = starts[listed[at]], end = starts[listed[at] + 1]; edge < end; edge++) {
            unsigned target = targets[edge];
            uint64_t bit = (uint64_t)1 << target % 64, known;
            #pragma omp atomic read
            known = seen[target / 64];
            if (known & bit) continue;
            #pragma omp atomic
            seen[target / 64] |= bit;
        }
    }
    for (int at = 0; at < size; at++) levels[listed[at]] = depth;  // apart, since an atomic waits for earlier stores
}

void run(const int *starts, const int *targets, int *levels, uint64_t *seen, uint64_t *older, uint64_t *frontier,
         int nodes, int source) {
    int words = (nodes + 63) / 64;
    #pragma omp parallel
    {
        #pragma omp for nowait
        for (int node = 0; node < nodes; node++) levels[node] = -1;
        #pragma omp for
        for (int word = 0; word < words; word++) seen[word] = older[word] = 0;
    }
    seen[source / 64] = (uint64_t)1 << source % 64;
    for (int depth = 0;; depth++) {
        uint64_t any = 0;
        #pragma omp parallel for reduction(| : any)
        for (int word = 0; word < words; word++) {
            any |= frontier[word] = seen[word] & ~older[word];
            older[word] = seen[word];
        }
        if (!any) return;
        #pragma omp parallel for schedule(dynamic, 4)
        for (int first = 0; first < words; first += WORDS)
            expand(frontier, first, words, starts, targets, levels, seen, depth);
    }
}
