// In `forward` and `adjust`, 256 threads take a chunk of one unit's weights. Units are the first axis, so that the
// groups which run together find the same chunk of the sample in the cache.
FUNCTION void report(GLOBAL float *partial, LOCAL float *sums, float sum) {
    int me = LOCAL_ID(0);
    sums[me] = sum;
    for (int apart = 64; apart > 0; apart /= 4) {
        SYNC();
        if (me < apart) sums[me] = (sums[me] + sums[me + apart]) + (sums[me + 2 * apart] + sums[me + 3 * apart]);
    }
    if (me == 0) partial[GROUP_ID(1) * GROUP_COUNT(0) + GROUP_ID(0)] = sums[0];
}

FUNCTION float logistic(float x) { return 1.0f / (1.0f + exp(-x)); }

// Of the first sample.
KERNEL void forward(GLOBAL float *RESTRICT partial, GLOBAL const float *RESTRICT weights,
                    GLOBAL const float *RESTRICT seen, int width) {
    SHARED float sums[256];
    int row = GROUP_ID(0) * width, first = GROUP_ID(1) * 256 * EACH + LOCAL_ID(0);
    float sum = 0.0f;
    #pragma unroll
    for (int i = 0; i < EACH; i++) {
        int x = min(first + 256 * i, width - 1);  // loads that hang on no branch can all be in flight
        float term = weights[row + x] * seen[x];
        sum += first + 256 * i < width ? term : 0.0f;
    }
    report(partial, sums, sum);
}

// One group ends the forward pass, finds both layers' errors, and updates the small outer layer, perhaps in place.
KERNEL void judge(GLOBAL float *new_weights, GLOBAL float *new_change, GLOBAL const float *weights,
                  GLOBAL const float *change, GLOBAL float *answers, GLOBAL float *active, GLOBAL float *inner_error,
                  GLOBAL float *outer_error, GLOBAL const float *RESTRICT partial, GLOBAL const float *RESTRICT targets,
                  int chunks, int hidden, int outputs, float rate, float momentum, int sample) {
    int me = LOCAL_ID(0), width = hidden + 1;
    for (int unit = me; unit < hidden; unit += 256) {
        float sum = 0.0f;
        #pragma unroll 16
        for (int chunk = 0; chunk < chunks; chunk++) sum += partial[chunk * hidden + unit];
        active[unit] = logistic(sum);
    }
    if (me == 0) active[hidden] = 1.0f;
    SYNC();
    for (int output = me; output < outputs; output += 256) {
        float sum = 0.0f;
        for (int unit = 0; unit < width; unit++) sum += weights[output * width + unit] * active[unit];
        float answer = answers[sample * outputs + output] = logistic(sum);
        outer_error[output] = answer * (1.0f - answer) * (targets[sample * outputs + output] - answer);
    }
    SYNC();
    for (int unit = me; unit < width; unit += 256) {
        float blame = 0.0f, own = active[unit];
        for (int output = 0; output < outputs; output++) {
            int at = output * width + unit;
            float weight = weights[at], move = rate * outer_error[output] * own + momentum * change[at];
            blame += outer_error[output] * weight;
            new_weights[at] = weight + move, new_change[at] = move;
        }
        if (unit < hidden) inner_error[unit] = own * (1.0f - own) * blame;
    }
}

// Updates the inner layer, perhaps in place, and runs the sample `ahead` through the new weights while it has them.
KERNEL void adjust(GLOBAL float *new_weights, GLOBAL float *new_change, GLOBAL const float *weights,
                   GLOBAL const float *change, GLOBAL float *RESTRICT partial, GLOBAL const float *RESTRICT error,
                   GLOBAL const float *RESTRICT seen, int width, float rate, float momentum, int sample, int ahead) {
    SHARED float sums[256];
    int row = GROUP_ID(0) * width, first = GROUP_ID(1) * 256 * EACH + LOCAL_ID(0);
    float pull = rate * error[GROUP_ID(0)], sum = 0.0f;
    for (int part = 0; part < EACH; part += 4, first += 4 * 256) {
        // Loads come first, since the compiler could not move them past the stores.
        float weight[4], move[4], now[4], next[4];
        #pragma unroll
        for (int i = 0; i < 4; i++) {
            int x = first + 256 * i, inside = x < width;
            weight[i] = inside ? weights[row + x] : 0.0f, move[i] = inside ? change[row + x] : 0.0f;
            now[i] = inside ? seen[sample * width + x] : 0.0f, next[i] = inside ? seen[ahead * width + x] : 0.0f;
        }
        #pragma unroll
        for (int i = 0; i < 4; i++) {
            int x = first + 256 * i;
            float moved = pull * now[i] + momentum * move[i], updated = weight[i] + moved;
            if (x < width) new_weights[row + x] = updated, new_change[row + x] = moved;
            sum += updated * next[i];
        }
    }
    report(partial, sums, sum);
}
