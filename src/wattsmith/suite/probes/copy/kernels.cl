KERNEL void copy(GLOBAL int4 *RESTRICT copied, GLOBAL const int4 *RESTRICT source, int quads) {
    int at = GLOBAL_ID(0);
    if (at < quads) copied[at] = source[at];
}
