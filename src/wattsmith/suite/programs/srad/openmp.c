enum { WIDE = 1024, TALL = 64 };  // a tile's few live rows, and two of conductances, stay in a core's first cache

static int least(int a, int b) { return a < b ? a : b; }

typedef struct { const float *north, *here, *south; } Rows;

static inline Rows rows(const float *image, long y, int nx, int ny) {
    const float *here = image + y * nx;
    return (Rows){y ? here - nx : here, here, y < ny - 1 ? here + nx : here};
}

static inline float conduct(Rows at, int before, int x, int after, float q0) {
    float here = at.here[x], north = at.north[x] - here, south = at.south[x] - here;
    float west = at.here[before] - here, east = at.here[after] - here;
    float bend = 0.25f * (north + south + west + east), level = (here + bend) * (here + bend);
    float spread = 0.5f * (north * north + south * south + west * west + east * east) - bend * bend;
    float share = q0 * (1 + q0) * level / (q0 * q0 * level + spread);
    return share < 1 ? share : 1;
}

// From `left` to `right`, and `right` too, which the last pixel needs. Past the image any finite value does.
static void conduct_row(float *restrict into, Rows at, int left, int right, int nx, float q0) {
    into[0] = conduct(at, left - (left > 0), left, least(left + 1, nx - 1), q0);
    int end = least(right + 1, nx - 1);
    #pragma omp simd
    for (int x = left + 1; x < end; x++) into[x - left] = conduct(at, x - 1, x, x + 1, q0);
    if (right >= nx - 1) into[nx - 1 - left] = conduct(at, nx - 1 - (nx > 1), nx - 1, nx - 1, q0);
    if (right == nx) into[nx - left] = 0;
}

static inline float diffuse(Rows at, int before, int x, int after, const float *own, const float *below, float rate) {
    float here = at.here[x], flow = own[0] * ((at.north[x] - here) + (at.here[before] - here));
    flow += below[0] * (at.south[x] - here) + own[1] * (at.here[after] - here);
    return here + 0.25f * rate * flow;
}

static void diffuse_row(float *restrict into, Rows at, const float *own, const float *below, int left, int right,
                        int nx, float rate) {
    int end = least(right, nx - 1), last = nx - 1;
    if (left == 0) into[0] = diffuse(at, 0, 0, nx > 1, own, below, rate);
    #pragma omp simd
    for (int x = left ? left : 1; x < end; x++)
        into[x] = diffuse(at, x - 1, x, x + 1, own + (x - left), below + (x - left), rate);
    if (right == nx)
        into[last] = diffuse(at, last - (nx > 1), last, last, own + (last - left), below + (last - left), rate);
}

// Floats are exact enough for so short a run, and twice as quick.
static void survey(const float *values, int count, double *sum, double *squares) {
    float first = 0, second = 0;
    #pragma omp simd reduction(+ : first, second)
    for (int x = 0; x < count; x++) first += values[x], second += values[x] * values[x];
    *sum += first, *squares += second;
}

void run(const float *image, float *result, float *spare, float *speckle, int nx, int ny, int iterations, float rate) {
    long pixels = (long)nx * ny;
    double sum = 0, squares = 0;
    #pragma omp parallel for reduction(+ : sum, squares)
    for (long at = 0; at < pixels; at += WIDE) survey(image + at, least(WIDE, pixels - at), &sum, &squares);
    const float *before = image;
    for (int iteration = 0; iteration < iterations; iteration++) {
        float *after = (iterations - iteration) % 2 ? result : spare;
        float q0 = speckle[iteration] = squares * pixels / (sum * sum) - 1;
        sum = squares = 0;
        #pragma omp parallel for collapse(2) reduction(+ : sum, squares)
        for (int top = 0; top < ny; top += TALL)
            for (int left = 0; left < nx; left += WIDE) {
                float conductance[2][WIDE + 16];
                int right = least(left + WIDE, nx);
                conduct_row(conductance[top % 2], rows(before, top, nx, ny), left, right, nx, q0);
                for (long y = top; y < least(top + TALL, ny); y++) {
                    float *own = conductance[y % 2], *below = conductance[1 - y % 2], *into = after + y * nx;
                    conduct_row(below, rows(before, least(y + 1, ny - 1), nx, ny), left, right, nx, q0);
                    diffuse_row(into, rows(before, y, nx, ny), own, below, left, right, nx, rate);
                    survey(into + left, right - left, &sum, &squares);
                }
            }
        before = after;
    }
}
