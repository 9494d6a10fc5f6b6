"""Verify the programs at `light`, and time OpenMP beside their NumPy or SciPy references, on an idle machine."""

import argparse
from statistics import geometric_mean
from time import perf_counter, sleep

from wattsmith.kernels.opencl import OpenCl
from wattsmith.kernels.openmp import OpenMp
from wattsmith.suite import catalog
from wattsmith.suite.hosts import OnDevice, OnThreads, ProgramCase

BY_BLAS = ("sgemm", "lud")


def min_time_s(action, repeats):
    sleep(0.3)  # for the last library's threads to stop spinning
    times_s = []
    for _ in range(repeats):
        began_s = perf_counter()
        action()
        times_s.append(perf_counter() - began_s)
    return min(times_s)


def verified_s(case, host, repeats):
    host.run()
    time_s = min_time_s(host.run, repeats)
    if fault := case.fault(host.read):
        raise SystemExit(f"{case.name}: {fault}")
    return time_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=catalog.names())
    parser.add_argument("--size", default="light")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-opencl", action="store_true")
    options = parser.parse_args()
    openmp, opencl, speedups = OpenMp(), None if options.no_opencl else OpenCl("cpu"), {}
    copy = ProgramCase("copy", "light")
    bandwidth = copy.program.work(copy.given).bytes / verified_s(copy, OnThreads(copy, openmp), options.repeats)
    print(f"{openmp.device.name}, {openmp.device.units} threads. A copy moves {bandwidth / 1e9:.1f} GB/s. Least times:")
    print("program      reference ms  OpenMP ms  speed-up    Gop/s  of copy  OpenCL ms")
    for name in options.programs:
        case = ProgramCase(name, options.size)
        reference_s = min_time_s(lambda case=case: case.program.reference(case.given), min(options.repeats, 2))
        time_s, work = verified_s(case, OnThreads(case, openmp), options.repeats), case.program.work(case.given)
        opencl_ms = f"{1000 * verified_s(case, OnDevice(case, opencl), 1):10.0f}" if opencl else ""
        speedups[name] = reference_s / time_s
        print(
            f"{name:12} {1000 * reference_s:12.0f} {1000 * time_s:10.0f} {speedups[name]:9.2f} "
            f"{work.operations / time_s / 1e9:8.1f} {work.bytes / time_s / bandwidth:8.0%} {opencl_ms}",
            flush=True,
        )
    if others := [speedup for name, speedup in speedups.items() if name not in BY_BLAS]:
        print(f"Without {' and '.join(BY_BLAS)}: least {min(others):.2f}, geometric mean {geometric_mean(others):.1f}")


if __name__ == "__main__":
    main()
