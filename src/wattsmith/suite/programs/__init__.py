"""One folder a program: `__init__.py` as `suite.base.Program` has it, `kernels.cl` and `openmp.c`."""
