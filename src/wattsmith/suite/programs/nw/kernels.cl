// Past the far edges any value will do, since nothing that is kept depends on it.
FUNCTION int known(GLOBAL const int *scores, int row, int column, int rows, int columns, int gap) {
    if (row < 0 || column < 0) return -gap * (row + column + 2);
    return row < rows && column < columns ? scores[row * columns + column] : 0;
}

// A group fills one tile of an anti-diagonal of tiles. A thread has a column, and runs a row behind the one to its
// left. A cell holds its substitution score until its turn comes.
KERNEL void align(GLOBAL int *scores, GLOBAL const uchar *RESTRICT down, GLOBAL const uchar *RESTRICT across,
                  GLOBAL const int *RESTRICT table, int rows, int columns, int gap, int diagonal, int first) {
    SHARED int tile[TILE][TILE + 2], starts[TILE];  // this pitch puts an anti-diagonal in all the banks
    int me = LOCAL_ID(0), top = (first + GROUP_ID(0)) * TILE, left = diagonal * TILE - top, column = left + me;
    int above = known(scores, top - 1, column, rows, columns, gap);
    int corner = known(scores, top - 1, column - 1, rows, columns, gap), letter = across[min(column, columns - 1)];
    tile[me][0] = known(scores, top + me, left - 1, rows, columns, gap);
    starts[me] = LETTERS * down[min(top + me, rows - 1)];
    SYNC();
    for (int row = 0; row < TILE; row++) tile[row][me + 1] = table[starts[row] + letter];
    for (int turn = 0; turn < 2 * TILE - 1; turn++) {
        int row = turn - me;
        if (row >= 0 && row < TILE) {
            int beside = tile[row][me];
            above = max(corner + tile[row][me + 1], max(above, beside) - gap);
            tile[row][me + 1] = above, corner = beside;
        }
        SYNC();
    }
    if (column < columns)
        for (int row = 0; row < min(TILE, rows - top); row++)
            scores[(top + row) * columns + column] = tile[row][me + 1];
}
