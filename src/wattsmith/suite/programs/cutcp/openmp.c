#include <math.h>
#include <string.h>

#if defined __AVX512F__
enum { LANES = 16 };
#elif defined __AVX__
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
enum { TALL = 8, DEEP = 16 };  // a box of points is one vector wide, and stays in a core's first cache
typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int Bits __attribute__((vector_size(4 * LANES)));

static int least(int a, int b) { return a < b ? a : b; }

static int most(int a, int b) { return a > b ? a : b; }

// Halving the exponent is right to 4%, and three of Newton's steps to the last bits. A root and a division take longer.
static inline Vector inverse_root(Vector square) {
    Vector root = (Vector)(0x5f375a00 - ((Bits)square >> 1)), halved = 0.5f * square;
    for (int step = 0; step < 3; step++) root *= 1.5f - halved * root * root;
    return root;
}

// From a place to the nearest of so many points, along one axis.
static inline float gap(float place, int first, int count, float spacing) {
    float beyond = fabsf(place - spacing * (first + 0.5f * (count - 1))) - spacing * 0.5f * (count - 1);
    return 0.5f * (beyond + fabsf(beyond));
}

static inline void add(Vector sums[DEEP][TALL], const float *atom, Vector xs, int left, int top, int front,
                       float spacing, float limit) {
    float gap_x = gap(atom[0], left, LANES, spacing), gap_y = gap(atom[1], top, TALL, spacing);
    float spare = limit - gap_x * gap_x - gap_y * gap_y, inverse = 1 / limit, charge = atom[3];
    if (spare <= 0) return;
    float depth = sqrtf(spare);  // only the planes so near are in reach
    int first = most(ceilf((atom[2] - depth) / spacing) - front, 0);
    int end = least(ceilf((atom[2] + depth) / spacing) - front, DEEP);
    if (first >= end) return;
    Vector dx = xs - atom[0], flat[TALL];
    for (int y = 0; y < TALL; y++) {
        float dy = spacing * (top + y) - atom[1];
        flat[y] = dx * dx + dy * dy;
    }
    for (int z = first; z < end; z++) {
        float dz = spacing * (front + z) - atom[2];
        #pragma GCC unroll 8
        for (int y = 0; y < TALL; y++) {
            Vector square = flat[y] + dz * dz, fade = 1 - square * inverse;
            fade = (Vector)((Bits)fade & (fade > 0));
            sums[z][y] += charge * fade * fade * inverse_root(square);
        }
    }
}

void run(const float *atoms, const int *starts, float *potential, int nx, int ny, int nz, int bin, float spacing,
         float cutoff) {
    int reach = ceilf(cutoff / spacing), bins_x = (nx + bin - 1) / bin, bins_y = (ny + bin - 1) / bin;
    #pragma omp parallel for collapse(2) schedule(dynamic)
    for (int front = 0; front < nz; front += DEEP)
        for (int top = 0; top < ny; top += TALL)
            for (int left = 0; left < nx; left += LANES) {
                Vector sums[DEEP][TALL] = {0}, xs;
                for (int x = 0; x < LANES; x++) xs[x] = spacing * (left + x);
                int low_x = most(left - reach, 0) / bin, high_x = least(left + LANES - 1 + reach, nx - 1) / bin;
                int low_y = most(top - reach, 0) / bin, high_y = least(top + TALL - 1 + reach, ny - 1) / bin;
                int low_z = most(front - reach, 0) / bin, high_z = least(front + DEEP - 1 + reach, nz - 1) / bin;
                for (int z = low_z; z <= high_z; z++)
                    for (int y = low_y; y <= high_y; y++) {
                        const int *row = starts + (z * bins_y + y) * bins_x;  // a row of bins is one run of atoms
                        for (long at = row[low_x]; at < row[high_x + 1]; at++)
                            add(sums, atoms + 4 * at, xs, left, top, front, spacing, cutoff * cutoff);
                    }
                for (long z = 0; z < least(DEEP, nz - front); z++)
                    for (int y = 0; y < least(TALL, ny - top); y++)
                        memcpy(potential + ((front + z) * ny + top + y) * nx + left, &sums[z][y],
                               least(LANES, nx - left) * sizeof(float));
            }
}
