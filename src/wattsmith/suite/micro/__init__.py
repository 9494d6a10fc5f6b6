"""Generated micro-benchmarks, on which a model of kernel source is trained."""
