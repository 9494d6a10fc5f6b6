// Adds a state's flux through a face to the sums. Returns the speed of its fastest wave, times the area.
FUNCTION float add_flux(float *sums, const float *state, float x, float y, float z, float area, float heats) {
    float inverse = 1.0f / state[0], across = (state[1] * x + state[2] * y + state[3] * z) * inverse;
    float kinetic = 0.5f * inverse * (state[1] * state[1] + state[2] * state[2] + state[3] * state[3]);
    float pressure = (heats - 1.0f) * (state[4] - kinetic);
    sums[0] += state[0] * across;
    sums[1] += state[1] * across + pressure * x;
    sums[2] += state[2] * across + pressure * y;
    sums[3] += state[3] * across + pressure * z;
    sums[4] += (state[4] + pressure) * across;
    return fabs(across) + sqrt(heats * pressure * inverse) * area;
}

// A thread a cell. Each face is worked out from both sides, which is cheaper than atomics. `after` may be `base`.
KERNEL void advance(GLOBAL float *after, GLOBAL const float *RESTRICT before, GLOBAL const float *base,
                    GLOBAL float *RESTRICT paces, GLOBAL const int *RESTRICT neighbours,
                    GLOBAL const float *RESTRICT normals, GLOBAL const float *RESTRICT far, int cells, float heats,
                    float courant, int stage) {
    int cell = GLOBAL_ID(0);
    if (cell >= cells) return;
    float own[5], other[5], sums[5], waves = 0.0f;
    for (int row = 0; row < 5; row++) own[row] = before[row * cells + cell], sums[row] = 0.0f;
    for (int face = 0; face < 4; face++) {
        int neighbour = neighbours[face * cells + cell], at = 3 * face * cells + cell;
        float x = normals[at], y = normals[at + cells], z = normals[at + 2 * cells], square = x * x + y * y + z * z;
        if (neighbour == WALL) {  // beyond it is the cell's mirror image
            float twice = 2.0f * (own[1] * x + own[2] * y + own[3] * z) / square;
            other[0] = own[0], other[4] = own[4];
            other[1] = own[1] - twice * x, other[2] = own[2] - twice * y, other[3] = own[3] - twice * z;
        } else {
            for (int row = 0; row < 5; row++) other[row] = neighbour < 0 ? far[row] : before[row * cells + neighbour];
        }
        float area = sqrt(square), wave = add_flux(sums, own, x, y, z, area, heats);
        wave = fmax(wave, add_flux(sums, other, x, y, z, area, heats));
        for (int row = 0; row < 5; row++) sums[row] -= wave * (other[row] - own[row]);
        waves += wave;
    }
    float pace = stage ? paces[cell] : courant / waves, share = pace / (2 * (STAGES - stage));
    if (!stage) paces[cell] = pace;
    for (int row = 0; row < 5; row++) own[row] = base[row * cells + cell] - share * sums[row];
    for (int row = 0; row < 5; row++) after[row * cells + cell] = own[row];
}
