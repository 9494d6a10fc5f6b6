KERNEL void begin(GLOBAL int *levels, GLOBAL int *frontier, GLOBAL int *sizes, int nodes, int source) {
    int node = GLOBAL_ID(0);
    if (node < nodes) levels[node] = node == source ? 0 : -1;
    if (node == 0) frontier[0] = source, sizes[0] = 1, sizes[1] = 0;
}

// A group takes a node a thread and shares out their edges evenly, so that a hub holds nobody up. What it finds is
// gathered in local memory, and joins the next frontier by one atomic. The three sizes take turns: one is read, one
// grows, and one is cleared.
KERNEL void expand(GLOBAL int *levels, GLOBAL int *RESTRICT next, GLOBAL const int *RESTRICT frontier,
                   GLOBAL int *sizes, GLOBAL const int *RESTRICT starts, GLOBAL const int *RESTRICT targets,
                   int depth) {
    SHARED int ends[GROUP], shifts[GROUP], found[BATCH], filled, place;
    int me = LOCAL_ID(0), size = sizes[depth % 3], first = GROUP_ID(0) * GROUP;
    if (GLOBAL_ID(0) == 0) sizes[(depth + 2) % 3] = 0;
    if (me == 0) filled = 0;
    do {
        int start = 0, end = 0;
        if (first + me < size) {
            int node = frontier[first + me];
            start = starts[node], end = starts[node + 1];
        }
        ends[me] = end - start;
        SYNC();
        for (int reach = 1; reach < GROUP; reach *= 2) {
            int earlier = me >= reach ? ends[me - reach] : 0;
            SYNC();
            ends[me] += earlier;
            SYNC();
        }
        shifts[me] = end - ends[me];
        int edges = ends[GROUP - 1], done = 0;
        SYNC();
        do {
            for (int edge = done + me; edge < min(done + BATCH, edges); edge += GROUP) {
                int owner = 0;
                for (int jump = GROUP / 2; jump; jump /= 2) owner += ends[owner + jump - 1] <= edge ? jump : 0;
                int target = targets[shifts[owner] + edge];
                // A stale first look costs an atomic and no more.
                if (levels[target] < 0 && atomic_cmpxchg(levels + target, -1, depth + 1) < 0)
                    found[atomic_add(&filled, 1)] = target;
            }
            SYNC();
            int many = filled;
            if (me == 0 && many) place = atomic_add(sizes + (depth + 1) % 3, many);
            SYNC();
            for (int at = me; at < many; at += GROUP) next[place + at] = found[at];
            if (me == 0) filled = 0;
            SYNC();
            done += BATCH;
        } while (done < edges);
        first += GLOBAL_SIZE(0);
    } while (first < size);
}
