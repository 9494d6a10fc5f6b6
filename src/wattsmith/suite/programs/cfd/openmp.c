#include <math.h>

enum { WALL = -1, STAGES = 3, BLOCK = 256 };

typedef struct {
    const int *neighbours;
    const float *normals, *far;
    long cells;
    float heats, courant;
} Flow;

// The states beyond one face of a block's cells. Gathering them apart leaves the arithmetic without branches.
static void gather(float (*restrict other)[BLOCK], Flow flow, const float *before, int face, long first, int size) {
    long cells = flow.cells;
    for (int at = 0; at < size; at++) {
        int neighbour = flow.neighbours[face * cells + first + at];
        if (__builtin_expect(neighbour >= 0, 1)) {
            for (int row = 0; row < 5; row++) other[row][at] = before[row * cells + neighbour];
        } else if (neighbour == WALL) {  // beyond it is the cell's mirror image
            const float *own = before + first + at, *normal = flow.normals + 3 * face * cells + first + at;
            float along = 0, square = 0;
            for (int axis = 0; axis < 3; axis++) {
                along += own[(axis + 1) * cells] * normal[axis * cells];
                square += normal[axis * cells] * normal[axis * cells];
            }
            for (int row = 0; row < 5; row++) other[row][at] = own[row * cells];
            for (int axis = 0; axis < 3; axis++) other[axis + 1][at] -= 2 * along / square * normal[axis * cells];
        } else {
            for (int row = 0; row < 5; row++) other[row][at] = flow.far[row];
        }
    }
}

// `after` may be `base`.
static void advance(float *after, const float *before, const float *base, float *paces, Flow flow, int stage,
                    long first) {
    long cells = flow.cells;
    int size = cells - first < BLOCK ? cells - first : BLOCK;
    float own[5][BLOCK], other[5][BLOCK], inverses[BLOCK], pressures[BLOCK], sounds[BLOCK];
    float sums[5][BLOCK] = {{0}}, waves[BLOCK] = {0}, heats = flow.heats;
    #pragma omp simd
    for (int at = 0; at < size; at++) {
        for (int row = 0; row < 5; row++) own[row][at] = before[row * cells + first + at];
        float square = own[1][at] * own[1][at] + own[2][at] * own[2][at] + own[3][at] * own[3][at];
        inverses[at] = 1 / own[0][at];
        pressures[at] = (heats - 1) * (own[4][at] - 0.5f * inverses[at] * square);
        sounds[at] = sqrtf(heats * pressures[at] * inverses[at]);
    }
    for (int face = 0; face < 4; face++) {
        const float *normal = flow.normals + 3 * face * cells + first;
        gather(other, flow, before, face, first, size);
        #pragma omp simd
        for (int at = 0; at < size; at++) {
            float x = normal[at], y = normal[cells + at], z = normal[2 * cells + at];
            float area = sqrtf(x * x + y * y + z * z), inverse = 1 / other[0][at];
            float square = other[1][at] * other[1][at] + other[2][at] * other[2][at] + other[3][at] * other[3][at];
            float pressure = (heats - 1) * (other[4][at] - 0.5f * inverse * square);
            float here = (own[1][at] * x + own[2][at] * y + own[3][at] * z) * inverses[at];
            float there = (other[1][at] * x + other[2][at] * y + other[3][at] * z) * inverse;
            float own_wave = fabsf(here) + sounds[at] * area;
            float other_wave = fabsf(there) + sqrtf(heats * pressure * inverse) * area;
            float wave = own_wave > other_wave ? own_wave : other_wave, both = pressures[at] + pressure;
            for (int row = 0; row < 5; row++)
                sums[row][at] += own[row][at] * (here + wave) + other[row][at] * (there - wave);
            sums[1][at] += both * x, sums[2][at] += both * y, sums[3][at] += both * z;
            sums[4][at] += pressures[at] * here + pressure * there;
            waves[at] += wave;
        }
    }
    if (!stage)
        for (int at = 0; at < size; at++) paces[first + at] = flow.courant / waves[at];
    float share = 0.5f / (STAGES - stage);
    for (int row = 0; row < 5; row++) {
        long start = row * cells + first;
        #pragma omp simd
        for (int at = 0; at < size; at++)
            after[start + at] = base[start + at] - share * paces[first + at] * sums[row][at];
    }
}

void run(const float *initial, const int *neighbours, const float *normals, const float *far, float *state,
         float *first, float *second, float *paces, int cells, int steps, float heats, float courant) {
    Flow flow = {neighbours, normals, far, cells, heats, courant};
    float *afters[STAGES] = {first, second, state};
    #pragma omp parallel
    for (int step = 0; step < steps; step++) {
        const float *base = step ? state : initial;
        for (int stage = 0; stage < STAGES; stage++) {
            #pragma omp for
            for (int cell = 0; cell < cells; cell += BLOCK)
                advance(afters[stage], stage ? afters[stage - 1] : base, base, paces, flow, stage, cell);
        }
    }
}
