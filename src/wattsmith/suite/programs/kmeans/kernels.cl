#define PITCH (FEATURES + 1)  // of the totals; and of a tile, so that a column lies in all the banks
#define TOTALS (CLUSTERS * PITCH)
#define TEAMS (TILE / FEATURES)

KERNEL void begin(GLOBAL float *centres, GLOBAL int *totals, GLOBAL const float *seeds, int iterations) {
    int at = GLOBAL_ID(0);
    if (at < CLUSTERS * FEATURES) centres[at] = seeds[at];
    if (at < TOTALS)
        for (int iteration = 0; iteration < iterations; iteration++) totals[iteration * TOTALS + at] = 0;
}

// A tile of points is read once and used twice. First a thread finds one point's centre: the nearest is the one with
// the least c.c / 2 - c.p. Then it adds up one feature of some of the points, in sums that no other thread touches.
KERNEL void assign(GLOBAL int *RESTRICT labels, GLOBAL int *totals, GLOBAL const float *RESTRICT points,
                   GLOBAL const float *RESTRICT centres, int count, int iteration) {
    SHARED float tile[TILE][PITCH], weights[FEATURES][CLUSTERS], halves[CLUSTERS];
    SHARED int sums[TEAMS][CLUSTERS][FEATURES], sizes[CLUSTERS], chosen[TILE];
    int me = LOCAL_ID(0), column = me % FEATURES, team = me / FEATURES, first = GROUP_ID(0) * TILE;
    for (int cluster = team; cluster < CLUSTERS; cluster += TEAMS)
        weights[column][cluster] = centres[cluster * FEATURES + column];
    for (int cluster = 0; cluster < CLUSTERS; cluster++) sums[team][cluster][column] = 0;
    SYNC();
    if (me < CLUSTERS) {
        float square = 0.0f;
        for (int feature = 0; feature < FEATURES; feature++) square += weights[feature][me] * weights[feature][me];
        halves[me] = 0.5f * square, sizes[me] = 0;
    }
    do {
        int size = min(count - first, TILE);
        #pragma unroll 8
        for (int point = team; point < size; point += TEAMS)
            tile[point][column] = points[(first + point) * FEATURES + column];
        SYNC();
        if (me < size) {
            float scores[CLUSTERS];
            #pragma unroll
            for (int cluster = 0; cluster < CLUSTERS; cluster++) scores[cluster] = halves[cluster];
            #pragma unroll 2
            for (int feature = 0; feature < FEATURES; feature++) {
                float value = tile[me][feature];
                #pragma unroll
                for (int cluster = 0; cluster < CLUSTERS; cluster++)
                    scores[cluster] -= value * weights[feature][cluster];
            }
            float least = scores[0];
            int label = 0;
            #pragma unroll
            for (int cluster = 1; cluster < CLUSTERS; cluster++)
                if (scores[cluster] < least) least = scores[cluster], label = cluster;
            labels[first + me] = chosen[me] = label;
            atomic_add(sizes + label, 1);
        }
        SYNC();
        for (int point = team; point < size; point += TEAMS)
            sums[team][chosen[point]][column] += (int)tile[point][column];
        SYNC();
        first += GLOBAL_SIZE(0);
    } while (first < count);
    GLOBAL int *total = totals + iteration * TOTALS;
    for (int cluster = team; cluster < CLUSTERS; cluster += TEAMS) {
        int sum = 0;
        for (int other = 0; other < TEAMS; other++) sum += sums[other][cluster][column];
        atomic_add(total + cluster * PITCH + column, sum);
    }
    if (me < CLUSTERS) atomic_add(total + me * PITCH + FEATURES, sizes[me]);
}

KERNEL void update(GLOBAL float *centres, GLOBAL const int *totals, int iteration) {
    int at = GLOBAL_ID(0);
    if (at >= CLUSTERS * FEATURES) return;
    GLOBAL const int *total = totals + iteration * TOTALS + at / FEATURES * PITCH;
    int size = total[FEATURES];
    if (size) centres[at] = (float)((total[at % FEATURES] + size / 2) / size);
}
