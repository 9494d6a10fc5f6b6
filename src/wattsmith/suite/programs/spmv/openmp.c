enum { SLICE = 32, AHEAD = 16 * SLICE };

// A vector runs across a slice's rows, so their uneven lengths cost no branches.
void run(const float *vector, const float *values, const int *columns, const int *slices, const int *order,
         float *result, float *spare, int rows, int products) {
    #pragma omp parallel
    for (int left = products - 1; left >= 0; left--) {
        const float *before = left == products - 1 ? vector : left % 2 ? result : spare;
        float *after = left % 2 ? spare : result;
        #pragma omp for schedule(dynamic, 128)  // a window, within which the writes are scattered
        for (int first = 0; first < rows; first += SLICE) {
            float sums[SLICE] = {0};
            for (long at = slices[first / SLICE]; at < slices[first / SLICE + 1]; at += SLICE) {
                for (int line = 0; line < SLICE; line += 16) {
                    __builtin_prefetch(values + at + AHEAD + line);
                    __builtin_prefetch(columns + at + AHEAD + line);
                }
                // An unsigned index keeps gcc from x86's gather, which on many processors is slower than plain loads.
                #pragma omp simd
                for (int lane = 0; lane < SLICE; lane++)
                    sums[lane] += values[at + lane] * before[(unsigned)columns[at + lane]];
            }
            for (int lane = 0; lane < SLICE && first + lane < rows; lane++) after[order[first + lane]] = sums[lane];
        }
    }
}
