#include <math.h>
#include <string.h>

enum { K = 10, TILE = 2048 };

typedef struct {
    float key;
    int at;
} Entry;

static inline float square(float north, float east) {
    float one_way = fabsf(east), other_way = 360 - one_way;
    east = one_way < other_way ? one_way : other_way;
    return north * north + east * east;
}

static float least(const float *latitudes, const float *longitudes, int size, const float *place) {
    // Floats that are not negative are ordered as their bits are, and compilers vectorise a minimum of integers.
    float latitude = place[0], longitude = place[1], key = INFINITY;
    int lowest, bits;
    memcpy(&lowest, &key, sizeof key);
    for (int at = 0; at < size; at++) {
        key = square(latitudes[at] - latitude, longitudes[at] - longitude);
        memcpy(&bits, &key, sizeof key);
        lowest = bits < lowest ? bits : lowest;
    }
    memcpy(&key, &lowest, sizeof key);
    return key;
}

// To a sorted list of K, with a spare place behind.
static inline void offer(Entry *list, float key, int at) {
    int rank = K;
    for (; rank && (key < list[rank - 1].key || (key == list[rank - 1].key && at < list[rank - 1].at)); rank--)
        list[rank] = list[rank - 1];
    list[rank] = (Entry){key, at};
}

void run(const float *latitudes, const float *longitudes, const float *places, int *nearest, float *distances,
         float *minima, int count, int queries) {
    int tiles = (count + TILE - 1) / TILE;
    #pragma omp parallel for
    for (int tile = 0; tile < tiles; tile++) {
        int first = tile * TILE, size = count - first < TILE ? count - first : TILE;
        for (int query = 0; query < queries; query++)
            minima[query * tiles + tile] = least(latitudes + first, longitudes + first, size, places + 2 * query);
    }
    #pragma omp parallel for
    for (int query = 0; query < queries; query++) {
        Entry chosen[K + 1], best[K + 1];
        for (int rank = 0; rank < K; rank++) chosen[rank] = best[rank] = (Entry){INFINITY, 0};
        for (int tile = 0; tile < tiles; tile++) offer(chosen, minima[query * tiles + tile], tile);
        for (int rank = 0; rank < K; rank++)
            for (int at = chosen[rank].at * TILE, end = at + TILE; at < end && at < count; at++)
                offer(best, square(latitudes[at] - places[2 * query], longitudes[at] - places[2 * query + 1]), at);
        for (int rank = 0; rank < K; rank++)
            nearest[query * K + rank] = best[rank].at, distances[query * K + rank] = sqrtf(best[rank].key);
    }
}
