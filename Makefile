PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu-check

demo: .venv/.installed
	$(BIN)/wattsmith demo

# The tests often wait on stand-in GPUs, so more workers than cores is quicker. They start thousands of processes, each
# of which would compile the source again under PYTHONDONTWRITEBYTECODE.
test: .venv/.test
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n 4

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs nothing: PYTHON must have nvidia-ml-py, cuda-bindings, NVRTC and a PyTorch that sees the GPU.
gpu-check:
	WATTSMITH_READ_ONLY=1 PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) benchmarks/gpu_check.py

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

# The stand-in driver is C. Without a compiler on the machine, Zig's comes from PyPI.
.venv/.test: .venv/.installed
	$(BIN)/pip install -q -e '.[test]' $(if $(shell command -v cc),,ziglang)
	touch $@

.venv/.lint: .venv/.installed
	$(BIN)/pip install -q -e '.[lint]'
	touch $@
