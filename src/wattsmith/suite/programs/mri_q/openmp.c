#include <string.h>

#if defined __AVX512F__
enum { LANES = 16 };
#elif defined __AVX__
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
enum { CHAINS = 4, BATCH = CHAINS * LANES };  // several polynomials at once hide each other's latency
typedef float Vector __attribute__((vector_size(4 * LANES)));

// Polynomials fitted over half a turn each way, and good to 2e-6. The C library's do not vectorise without fast math.
static inline Vector sine(Vector turns, Vector square) {
    Vector high = -76.57969f + square * (41.203743f + square * -12.26886f);
    return turns * (6.2831826f + square * (-41.34142f + square * (81.59614f + square * high)));
}

static inline Vector cosine(Vector square) {
    Vector high = -85.27162f + square * (58.790493f + square * -21.071106f);
    return 0.9999992f + square * (-19.738981f + square * (64.92866f + square * high));
}

#define ROUNDER 12582912.0f  // 1.5 * 2^23: adding it leaves no bits for a fraction

void run(const float *places, const float *waves, const float *phi, float *real, float *imaginary, float *strength,
         int voxels, int samples) {
    for (int at = 0; at < samples; at++) strength[at] = phi[2 * at] * phi[2 * at] + phi[2 * at + 1] * phi[2 * at + 1];
    #pragma omp parallel for schedule(dynamic, 8)
    for (int first = 0; first < voxels; first += BATCH) {
        size_t bytes = sizeof(float) * (voxels - first < BATCH ? voxels - first : BATCH);
        Vector place[3][CHAINS] = {0}, cosines[CHAINS] = {0}, sines[CHAINS] = {0};
        for (long axis = 0; axis < 3; axis++) memcpy(place[axis], places + axis * voxels + first, bytes);
        for (int sample = 0; sample < samples; sample++) {
            const float *wave = waves + 3 * sample;
            #pragma GCC unroll 4
            for (int i = 0; i < CHAINS; i++) {
                Vector turns = wave[0] * place[0][i] + wave[1] * place[1][i] + wave[2] * place[2][i];
                turns -= (turns + ROUNDER) - ROUNDER;
                cosines[i] += strength[sample] * cosine(turns * turns);
                sines[i] += strength[sample] * sine(turns, turns * turns);
            }
        }
        memcpy(real + first, cosines, bytes);
        memcpy(imaginary + first, sines, bytes);
    }
}
