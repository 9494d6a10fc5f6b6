// A plain loop, as in STREAM: its stores go through the cache, as the programs' do.
void run(int *restrict copied, const int *restrict source, int quads) {
    #pragma omp parallel for simd
    for (long at = 0; at < 4L * quads; at++) copied[at] = source[at];
}
