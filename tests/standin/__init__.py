"""A stand-in NVIDIA driver, for use under the real binding."""
