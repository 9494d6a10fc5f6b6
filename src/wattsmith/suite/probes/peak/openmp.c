#include <string.h>

#if defined __AVX512F__
enum { LANES = 16, CHAINS = 16 };
#elif defined __AVX__
enum { LANES = 8, CHAINS = 8 };
#else
enum { LANES = 4, CHAINS = 16 };
#endif
typedef float Vector __attribute__((vector_size(4 * LANES)));

void run(float *ends, const float *starts, int count, int rounds, float keep, float add) {
    #pragma omp parallel for
    for (int first = 0; first < count; first += LANES * CHAINS) {
        Vector x[CHAINS];
        memcpy(x, starts + first, sizeof x);
        for (int round = 0; round < rounds; round++)
            #pragma GCC unroll 16
            for (int chain = 0; chain < CHAINS; chain++) x[chain] = x[chain] * keep + add;
        memcpy(ends + first, x, sizeof x);
    }
}
