"""`make gpu-check` itself, on the stand-in."""

import sys

import pytest

from tests.support.machine import ROOT

CHECK = [sys.executable, ROOT / "benchmarks" / "gpu_check.py"]


def test_it_compares_sources_hears_steps_and_writes_nothing(machine):
    pytest.importorskip("torch")
    lines = machine.run(
        *CHECK, "--seconds", "3", "--device", "cpu", "--size", "small", "--programs", "stencil"
    ).stdout.splitlines()
    for part in ("idle: 50.0 W by counter", "training: 50.0 W", "PyTorch steps", "nothing was changed"):
        assert any(line.startswith("ok") and part in line for line in lines), lines
    # The stand-in runs no code, so the check must find its answers wrong.
    assert lines[-2].startswith("FAIL CUDA kernels are verified") and "LAUNCH_FAILED" in "".join(lines), lines
    assert lines[-1].startswith("FAIL 0 programs verified") and machine.gpu.attempts == 0


def test_it_fails_without_a_gpu(machine):
    machine.fit(0)
    done = machine.run(*CHECK)
    assert (done.returncode, "FAIL" in done.stdout) == (1, True)
