#include <string.h>

enum { FEATURES = 32, CLUSTERS = 16, PITCH = FEATURES + 1, TOTALS = CLUSTERS * PITCH, BLOCK = 64, TOGETHER = 4 };

// The nearest centre is the one with the least c.c / 2 - c.p. A vector runs over the centres, and several points are
// scored together so that their sums hide each other's latency.
static void assign(const float *restrict points, const float *restrict weights, const float *restrict halves,
                   int *restrict labels) {
    float scores[BLOCK][CLUSTERS];
    for (int first = 0; first < BLOCK; first += TOGETHER) {
        const float *from = points + first * FEATURES;
        for (int line = 0; line < TOGETHER * FEATURES; line += 16) __builtin_prefetch(from + BLOCK * FEATURES + line);
        #pragma omp simd simdlen(CLUSTERS)
        for (int cluster = 0; cluster < CLUSTERS; cluster++) {
            float a = halves[cluster], b = a, c = a, d = a;
            #pragma GCC unroll 32
            for (int feature = 0; feature < FEATURES; feature++) {
                float weight = weights[feature * CLUSTERS + cluster];
                a -= weight * from[feature], b -= weight * from[FEATURES + feature];
                c -= weight * from[2 * FEATURES + feature], d -= weight * from[3 * FEATURES + feature];
            }
            scores[first][cluster] = a, scores[first + 1][cluster] = b;
            scores[first + 2][cluster] = c, scores[first + 3][cluster] = d;
        }
    }
    #pragma omp simd
    for (int point = 0; point < BLOCK; point++) {
        float least = scores[point][0];
        int label = 0;
        #pragma GCC unroll 16
        for (int cluster = 1; cluster < CLUSTERS; cluster++) {
            float score = scores[point][cluster];
            label = score < least ? cluster : label;
            least = score < least ? score : least;
        }
        labels[point] = label;
    }
}

void run(const float *points, const float *seeds, int *labels, float *centres, int *totals, int count, int iterations) {
    memcpy(centres, seeds, CLUSTERS * FEATURES * sizeof(float));
    for (int iteration = 0; iteration < iterations; iteration++) {
        _Alignas(64) float weights[FEATURES * CLUSTERS], halves[CLUSTERS] = {0};
        _Alignas(64) int sums[CLUSTERS * FEATURES] = {0}, sizes[CLUSTERS] = {0};
        for (int at = 0; at < CLUSTERS * FEATURES; at++) {
            weights[at % FEATURES * CLUSTERS + at / FEATURES] = centres[at];
            halves[at / FEATURES] += 0.5f * centres[at] * centres[at];
        }
        #pragma omp parallel for reduction(+ : sums, sizes)
        for (int first = 0; first < count; first += BLOCK) {
            int size = count - first < BLOCK ? count - first : BLOCK, chosen[BLOCK];
            const float *block = points + (long)first * FEATURES;
            float padded[BLOCK * FEATURES];
            if (size < BLOCK) block = memcpy(memset(padded, 0, sizeof padded), block, size * FEATURES * sizeof(float));
            assign(block, weights, halves, chosen);
            for (int point = 0; point < size; point++) {
                int label = labels[first + point] = chosen[point], *sum = sums + label * FEATURES;
                #pragma omp simd
                for (int feature = 0; feature < FEATURES; feature++)
                    sum[feature] += (int)block[point * FEATURES + feature];
                sizes[label]++;
            }
        }
        for (int cluster = 0; cluster < CLUSTERS; cluster++) {
            int *total = totals + iteration * TOTALS + cluster * PITCH, size = total[FEATURES] = sizes[cluster];
            for (int feature = 0; feature < FEATURES; feature++) {
                total[feature] = sums[cluster * FEATURES + feature];
                if (size) centres[cluster * FEATURES + feature] = (total[feature] + size / 2) / size;
            }
        }
    }
}
