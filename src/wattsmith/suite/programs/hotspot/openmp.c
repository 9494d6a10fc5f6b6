// Three rows stay in a core's cache, so memory gives each cell once a step.
void run(const float *celsius, const float *power, float *result, float *spare, int nx, int ny, int steps,
         float heating, float along_x, float along_y, float to_air, float air) {
    float kept = 1 - (2 * (along_x + along_y) + to_air), from_air = to_air * air;
    const float *before = celsius;
    for (int left = steps - 1; left >= 0; left--) {
        float *after = left % 2 ? spare : result;
        #pragma omp parallel for firstprivate(heating, along_x, along_y, kept, from_air)
        for (long y = 0; y < ny; y++) {
            const float *here = before + y * nx, *north = y ? here - nx : here, *south = y < ny - 1 ? here + nx : here;
            const float *watts = power + y * nx;
            float *into = after + y * nx;
            #define CELL(west, x, east) \
                into[x] = from_air + heating * watts[x] + along_x * (here[west] + here[east]) + \
                          along_y * (north[x] + south[x]) + kept * here[x]
            CELL(0, 0, nx > 1);
            #pragma omp simd
            for (int x = 1; x < nx - 1; x++) CELL(x - 1, x, x + 1);
            if (nx > 1) CELL(nx - 2, nx - 1, nx - 1);
        }
        before = after;
    }
}
