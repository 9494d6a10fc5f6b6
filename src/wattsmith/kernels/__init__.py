"""Compile, launch, verify and time kernels. Only the worker process ever loads a compiler or a GPU's runtime."""
