"""C on the CPU, with OpenMP and a vector type. The float in which Kernel Tuner wants the time is not needed."""

import numpy as np

import wattsmith

source = """
typedef float lanes __attribute__((vector_size(4 * width)));

extern "C" float scale(lanes *out, const lanes *in, double factor, long count) {
    #pragma omp parallel for num_threads(threads)
    for (long at = 0; at < count / width; at++) out[at] = (float)factor * in[at];
    return 0;
}"""
values = np.random.default_rng(0).random(65_536, np.float32)

result = wattsmith.tune(
    source,
    "scale",
    [np.zeros_like(values), values, np.float64(2.5), len(values)],
    {"threads": [1, 2], "width": [8]},
    options=["-O3"],
    answer=[2.5 * values, None, None, None],
    repeats=7,
)
print(result["best_parameters"])
