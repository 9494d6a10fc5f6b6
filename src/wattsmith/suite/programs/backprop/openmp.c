#include <math.h>

enum { CHUNK = 4096 };  // of a sample, which stays in a core's cache while every unit uses it

static int least(int a, int b) { return a < b ? a : b; }

static float logistic(float x) { return 1 / (1 + expf(-x)); }

static float dot(const float *weights, const float *values, int count) {
    float sum = 0;
    #pragma omp simd reduction(+ : sum)
    for (int x = 0; x < count; x++) sum += weights[x] * values[x];
    return sum;
}

// Updates weights, perhaps in place, and runs the next sample through the new ones while it has them.
static float adjust(float *new_weights, float *new_change, const float *weights, const float *change, const float *now,
                    const float *next, int count, float pull, float momentum) {
    float sum = 0;
    #pragma omp simd reduction(+ : sum)
    for (int x = 0; x < count; x++) {
        float move = pull * now[x] + momentum * change[x], weight = weights[x] + move;
        new_change[x] = move, new_weights[x] = weight;
        sum += weight * next[x];
    }
    return sum;
}

void run(const float *seen, const float *targets, const float *inner, const float *inner_change, const float *outer,
         const float *outer_change, float *new_inner, float *new_inner_change, float *new_outer,
         float *new_outer_change, float *answers, float *active, float *inner_error, float *outer_error, int width,
         int hidden, int outputs, int samples, float rate, float momentum) {
    double sums[hidden];
    for (int unit = 0; unit < hidden; unit++) sums[unit] = 0;
    #pragma omp parallel for collapse(2) reduction(+ : sums[:hidden])
    for (int x = 0; x < width; x += CHUNK)
        for (int unit = 0; unit < hidden; unit++)
            sums[unit] += dot(inner + (long)unit * width + x, seen + x, least(CHUNK, width - x));
    for (int sample = 0; sample < samples; sample++, seen += width, targets += outputs, answers += outputs) {
        for (int unit = 0; unit < hidden; unit++) active[unit] = logistic(sums[unit]), sums[unit] = 0;
        active[hidden] = 1;
        for (int output = 0; output < outputs; output++) {
            float answer = answers[output] = logistic(dot(outer + output * (hidden + 1), active, hidden + 1));
            outer_error[output] = answer * (1 - answer) * (targets[output] - answer);
        }
        for (int unit = 0; unit < hidden; unit++) {
            float blame = 0;
            for (int output = 0; output < outputs; output++)
                blame += outer_error[output] * outer[output * (hidden + 1) + unit];
            inner_error[unit] = active[unit] * (1 - active[unit]) * blame;
        }
        for (int output = 0, at = 0; output < outputs; output++, at += hidden + 1)
            adjust(new_outer + at, new_outer_change + at, outer + at, outer_change + at, active, active, hidden + 1,
                   rate * outer_error[output], momentum);
        const float *next = sample < samples - 1 ? seen + width : seen;
        #pragma omp parallel for collapse(2) reduction(+ : sums[:hidden])
        for (int x = 0; x < width; x += CHUNK)
            for (int unit = 0; unit < hidden; unit++) {
                long at = (long)unit * width + x;
                sums[unit] += adjust(new_inner + at, new_inner_change + at, inner + at, inner_change + at, seen + x,
                                     next + x, least(CHUNK, width - x), rate * inner_error[unit], momentum);
            }
        inner = new_inner, inner_change = new_inner_change, outer = new_outer, outer_change = new_outer_change;
    }
}
