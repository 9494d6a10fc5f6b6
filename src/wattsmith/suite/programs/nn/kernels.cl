#define FAR 1e30f
#define SHARE (TILE / (GROUP / LANES))

FUNCTION float square(float north, float east) {
    east = fmin(fabs(east), 360.0f - fabs(east));
    return north * north + east * east;
}

FUNCTION int precedes(float key, int at, float other_key, int other_at) {
    return key < other_key || (key == other_key && at < other_at);
}

// A thread has one query and a share of the tile. Threads side by side read the same record, which is a broadcast.
KERNEL void sweep(GLOBAL float *RESTRICT minima, GLOBAL const float *RESTRICT latitudes,
                  GLOBAL const float *RESTRICT longitudes, GLOBAL const float *RESTRICT places, int count,
                  int queries) {
    SHARED float2 tile[TILE];
    SHARED float leasts[GROUP];
    int me = LOCAL_ID(0), query = GROUP_ID(1) * LANES + me % LANES;
    for (int at = me; at < TILE; at += GROUP) {
        int record = min(GROUP_ID(0) * TILE + at, count - 1);  // repeating the last changes no minimum
        tile[at].x = latitudes[record], tile[at].y = longitudes[record];
    }
    SYNC();
    float least = FAR;
    if (query < queries) {
        float latitude = places[2 * query], longitude = places[2 * query + 1];
        #pragma unroll 8
        for (int at = 0; at < SHARE; at++) {
            float2 record = tile[me / LANES * SHARE + at];
            least = fmin(least, square(record.x - latitude, record.y - longitude));
        }
    }
    leasts[me] = least;
    SYNC();
    if (me < LANES && query < queries) {
        for (int other = me + LANES; other < GROUP; other += LANES) least = fmin(least, leasts[other]);
        minima[query * GROUP_COUNT(0) + GROUP_ID(0)] = least;
    }
}

// A group a query. Each round finds what comes next after the last round's find: K tiles, then K records in them.
KERNEL void pick(GLOBAL int *RESTRICT nearest, GLOBAL float *RESTRICT distances, GLOBAL const float *RESTRICT minima,
                 GLOBAL const float *RESTRICT latitudes, GLOBAL const float *RESTRICT longitudes,
                 GLOBAL const float *RESTRICT places, int count) {
    SHARED float keys[GROUP];
    SHARED int ats[GROUP], chosen[K];
    int me = LOCAL_ID(0), query = GROUP_ID(0), tiles = (count + TILE - 1) / TILE, last_at = 0;
    float latitude = places[2 * query], longitude = places[2 * query + 1], last = -1.0f;
    for (int turn = 0; turn < 2 * K; turn++) {
        float best = FAR;
        int best_at = 0;
        if (turn < K) {
            for (int at = me; at < tiles; at += GROUP) {
                float key = minima[query * tiles + at];
                if (precedes(last, last_at, key, at) && key < best) best = key, best_at = at;
            }
        } else {
            for (int place = me; place < K * TILE; place += GROUP) {
                int at = min(chosen[place / TILE] * TILE + place % TILE, count - 1);
                float key = square(latitudes[at] - latitude, longitudes[at] - longitude);
                if (precedes(last, last_at, key, at) && precedes(key, at, best, best_at)) best = key, best_at = at;
            }
        }
        keys[me] = best, ats[me] = best_at;
        SYNC();
        for (int reach = GROUP / 2; reach; reach /= 2) {
            if (me < reach && precedes(keys[me + reach], ats[me + reach], keys[me], ats[me]))
                keys[me] = keys[me + reach], ats[me] = ats[me + reach];
            SYNC();
        }
        last = turn == K - 1 ? -1.0f : keys[0], last_at = ats[0];
        if (me == 0 && turn < K) chosen[turn] = last_at;
        if (me == 0 && turn >= K) nearest[query * K + turn - K] = last_at, distances[query * K + turn - K] = sqrt(last);
        SYNC();
    }
}
