"""Every benchmark program, on real compilers, at a size that is no multiple of a tile."""

import re
from functools import cache

import numpy as np
import pytest

from tests.support.tuned import needs_compilers
from wattsmith.kernels import nvrtc
from wattsmith.kernels.base import Code
from wattsmith.kernels.opencl import OpenCl
from wattsmith.kernels.openmp import OpenMp
from wattsmith.suite import catalog
from wattsmith.suite.hosts import OnDevice, OnThreads, ProgramCase

every_program = pytest.mark.parametrize("name", [*catalog.names(), *catalog.names("probes")])
on_cpu = cache(lambda: OpenCl("cpu"))


@pytest.fixture(autouse=True)
def own_caches(library, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(library / "cache"))
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")  # spinning threads crawl beside other tests


@needs_compilers
@every_program
@pytest.mark.parametrize("backend", ["opencl", "openmp"])
def test_every_pass_gives_the_answer_and_spares_the_inputs(name, backend):
    for seed, threads in ((0, 3), (1, 1)):
        case = ProgramCase(name, "small", seed)
        before = {key: array.copy() for key, array in case.given.items() if array.ndim}
        host = OnDevice(case, on_cpu()) if backend == "opencl" else OnThreads(case, OpenMp(), threads)
        for _ in range(2):
            host.run()
            assert case.fault(host.read) is None
        assert all(np.array_equal(host.read(key), array) for key, array in before.items())


@every_program
def test_the_verifier_rejects_a_corrupted_result(name):
    case, rng = ProgramCase(name, "small"), np.random.default_rng(0)
    room = case.room()
    right = {key: answer.astype(room[key].dtype).reshape(room[key].shape) for key, answer in case.answers.items()}
    assert case.fault(right.get) is None and case.fault(room.get)
    for key, answer in right.items():
        for at in (0, answer.size - 1, rng.integers(answer.size)):
            wrong, typical = answer.copy(), np.median(np.abs(answer[answer != 0]))
            if answer.dtype.kind == "f":
                wrong.flat[at] += 0.01 * (abs(wrong.flat[at]) + typical)
            else:
                wrong.flat[at] ^= 1
            assert case.fault((right | {key: wrong}).get).startswith(key)


@every_program
def test_it_compiles_for_cuda(name):
    source = catalog.kernel_source(name)
    kernels = re.findall(r"^KERNEL void (\w+)", source, re.MULTILINE)
    image = nvrtc.compile_for(Code(source, kernels[0]), "sm_80").image
    assert all(kernel.encode() in image for kernel in kernels)
    assert b".f64" not in nvrtc.compile_for(Code(source, kernels[0]), "compute_80").image  # a slip that GPUs punish


@every_program
def test_its_inputs_follow_the_seed_and_its_work_is_counted(name):
    first, again, other = (ProgramCase(name, "small", seed) for seed in (5, 5, 6))
    assert all(np.array_equal(array, again.given[key]) for key, array in first.given.items())
    assert not all(np.array_equal(array, other.given[key]) for key, array in first.given.items())
    work = first.program.work(first.given)
    assert type(work.operations) is type(work.bytes) is int and work.bytes > 0 and (work.operations or name == "copy")
    assert list(first.program.SIZES) == ["small", "light", "normal"]
