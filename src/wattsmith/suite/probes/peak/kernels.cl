KERNEL void peak(GLOBAL float *RESTRICT ends, GLOBAL const float *RESTRICT starts, int rounds, float keep, float add) {
    int first = GLOBAL_ID(0) * CHAINS;
    float x[CHAINS];
    #pragma unroll
    for (int chain = 0; chain < CHAINS; chain++) x[chain] = starts[first + chain];
    #pragma unroll 4
    for (int round = 0; round < rounds; round++) {
        #pragma unroll
        for (int chain = 0; chain < CHAINS; chain++) x[chain] = fma(x[chain], keep, add);
    }
    #pragma unroll
    for (int chain = 0; chain < CHAINS; chain++) ends[first + chain] = x[chain];
}
