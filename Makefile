PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install -q

.PHONY: demo docs test lint gpu-check

demo: .venv/.installed
	$(BIN)/wattsmith demo

docs: .venv/.lint
	$(BIN)/python scripts/results_reference.py > docs/reference/results.md

# The tests often wait on stand-in GPUs, so more workers than cores is quicker. Each worker starts on a stretch of its
# own, so that a file's fixtures are seldom made twice.
test: .venv/.test
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 6 --dist worksteal

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs nothing: PYTHON must have nvidia-ml-py, cuda-bindings, NVRTC and a PyTorch that sees the GPU.
gpu-check:
	WATTSMITH_READ_ONLY=1 PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) benchmarks/gpu_check.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) -e .
	touch $@

# The stand-in driver is C. Without a compiler on the machine, Zig's comes from PyPI.
.venv/.test: .venv/.installed
	$(INSTALL) -e '.[test]' $(if $(shell command -v cc),,ziglang)
	touch $@

.venv/.lint: .venv/.installed
	$(INSTALL) -e '.[lint]'
	touch $@
