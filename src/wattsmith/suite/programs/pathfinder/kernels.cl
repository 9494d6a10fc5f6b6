#define FAR 0x3fffffff
#define EACH (TILE / GROUP)

// A group takes a tile down GHOSTS rows without hearing from its neighbours. With each row one more column on either
// side goes wrong, so tiles overlap by that many, and only the middle is kept.
KERNEL void descend(GLOBAL int *RESTRICT after, GLOBAL const int *RESTRICT before, GLOBAL uchar *RESTRICT turns,
                    GLOBAL const uchar *RESTRICT weights, int rows, int columns, int top) {
    SHARED int costs[2][TILE + 2];
    int me = LOCAL_ID(0), first = GROUP_ID(0) * (TILE - 2 * GHOSTS) - GHOSTS, row = top, now = 0;
    for (int at = me; at < TILE; at += GROUP)
        costs[0][at + 1] = first + at < 0 || first + at >= columns ? FAR : top ? before[first + at] : 0;
    if (me < 2) costs[me][0] = costs[me][TILE + 1] = FAR;
    do {
        int weight[EACH];  // fetched before the barrier, so that the waits overlap
        #pragma unroll
        for (int each = 0; each < EACH; each++)
            weight[each] = weights[row * columns + min(max(first + me + each * GROUP, 0), columns - 1)];
        SYNC();
        #pragma unroll
        for (int each = 0; each < EACH; each++) {
            int at = me + each * GROUP, column = first + at, inside = column >= 0 && column < columns;
            int left = costs[now][at], above = costs[now][at + 1], right = costs[now][at + 2], side = min(left, right);
            costs[1 - now][at + 1] = inside ? min(above, side) + weight[each] : FAR;
            if (inside && at >= GHOSTS && at < TILE - GHOSTS)
                turns[row * columns + column] = above <= side ? 0 : left <= right ? 1 : 2;
        }
        now = 1 - now;
    } while (++row < min(top + GHOSTS, rows));
    SYNC();
    for (int at = GHOSTS + me; at < TILE - GHOSTS && first + at < columns; at += GROUP)
        after[first + at] = costs[now][at + 1];
}
