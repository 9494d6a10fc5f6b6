"""Stand-in drivers: NVIDIA's, for use under the real binding, and the kernel's device tree."""
