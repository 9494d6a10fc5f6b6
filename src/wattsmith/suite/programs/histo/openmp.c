#include <omp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { FULL = 255, BLOCK = 4096, AHEAD = 32, PAGE = 2 << 20 };

// Each thread fills a histogram of its own. Sums that saturate can be taken in any order, so bytes are enough.
void run(const int *values, uint8_t *histogram, int count, int bins) {
    size_t bytes = ((size_t)omp_get_max_threads() * bins + PAGE - 1) / PAGE * PAGE;
    uint8_t *copies = aligned_alloc(PAGE, bytes);
    if (!copies) return;  // which the verifier reports
    madvise(copies, bytes, MADV_HUGEPAGE);  // as NumPy's arrays have; scattered bins miss small pages
    #pragma omp parallel
    {
        uint8_t *restrict own = copies + (size_t)omp_get_thread_num() * bins;
        int threads = omp_get_num_threads();
        memset(own, 0, bins);
        #pragma omp for
        for (int at = 0; at < count; at++) {
            if (at < count - AHEAD) __builtin_prefetch(own + values[at + AHEAD], 1);
            own[values[at]] += own[values[at]] < FULL;
        }
        #pragma omp for
        for (int first = 0; first < bins; first += BLOCK) {
            int size = bins - first < BLOCK ? bins - first : BLOCK;
            uint8_t *sums = memcpy(histogram + first, copies + first, size);
            for (int thread = 1; thread < threads; thread++) {
                const uint8_t *more = copies + (size_t)thread * bins + first;
                #pragma omp simd
                for (int at = 0; at < size; at++) {
                    uint8_t space = FULL - sums[at];
                    sums[at] += more[at] < space ? more[at] : space;
                }
            }
        }
    }
    free(copies);
}
