// Polynomials fitted over half a turn each way, and good to 2e-6. OpenCL promises no accuracy for its native sine,
// and the exact one spends most of its time on a reduction that is trivial in turns.
FUNCTION float sine(float turns, float square) {
    float high = -76.57969f + square * (41.203743f + square * -12.26886f);
    return turns * (6.2831826f + square * (-41.34142f + square * (81.59614f + square * high)));
}

FUNCTION float cosine(float square) {
    float high = -85.27162f + square * (58.790493f + square * -21.071106f);
    return 0.9999992f + square * (-19.738981f + square * (64.92866f + square * high));
}

#define ROUNDER 12582912.0f  // 1.5 * 2^23: adding it leaves no bits for a fraction

// 256 threads take 256 samples at a time into local memory, and each uses a sample for several voxels.
KERNEL void transform(GLOBAL float *RESTRICT real, GLOBAL float *RESTRICT imaginary,
                      GLOBAL const float *RESTRICT places, GLOBAL const float *RESTRICT waves,
                      GLOBAL const float *RESTRICT phi, int voxels, int samples) {
    SHARED float4 staged[256];
    int me = LOCAL_ID(0), first = GROUP_ID(0) * 256 * EACH + me, done = 0;
    float x[EACH], y[EACH], z[EACH], cosines[EACH], sines[EACH];
    #pragma unroll
    for (int i = 0; i < EACH; i++) {
        int at = min(first + 256 * i, voxels - 1);
        x[i] = places[at], y[i] = places[voxels + at], z[i] = places[2 * voxels + at];
        cosines[i] = sines[i] = 0.0f;
    }
    do {
        int at = min(done + me, samples - 1);
        float strength = done + me < samples ? phi[2 * at] * phi[2 * at] + phi[2 * at + 1] * phi[2 * at + 1] : 0.0f;
        staged[me] = make_float4(waves[3 * at], waves[3 * at + 1], waves[3 * at + 2], strength);
        SYNC();
        #pragma unroll 2
        for (int sample = 0; sample < 256; sample++) {
            float4 wave = staged[sample];
            #pragma unroll
            for (int i = 0; i < EACH; i++) {
                float turns = wave.x * x[i] + wave.y * y[i] + wave.z * z[i];
                turns -= (turns + ROUNDER) - ROUNDER;
                cosines[i] += wave.w * cosine(turns * turns);
                sines[i] += wave.w * sine(turns, turns * turns);
            }
        }
        SYNC();
        done += 256;
    } while (done < samples);
    #pragma unroll
    for (int i = 0; i < EACH; i++)
        if (first + 256 * i < voxels) real[first + 256 * i] = cosines[i], imaginary[first + 256 * i] = sines[i];
}
