"""Compile OpenCL C with clang, to LLVM IR or to PTX."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from wattsmith.core.errors import Unavailable
from wattsmith.kernels.static import bounded, builtins

EXTENSIONS = ("fp16", "fp64", "int64_base_atomics", "int64_extended_atomics", "3d_image_writes", "subgroups")
FEATURES = ("generic_address_space", "atomic_order_seq_cst", "atomic_scope_device")
OFFERED = [*(f"+cl_khr_{one}" for one in EXTENSIONS), *(f"+__opencl_c_{one}" for one in FEATURES)]
COMMON = (
    *("-x", "cl", "-S", "-w", "-nogpulib", "-fno-color-diagnostics", "-fno-crash-diagnostics", "-ferror-limit=5"),
    *("-Werror=implicit-function-declaration", "-fno-builtin", "-fno-vectorize", "-fno-slp-vectorize"),
    *("-Xclang", "-cl-ext=" + ",".join(OFFERED)),
)
TARGETS = {"ir": ("--target=spir64",), "ptx": ("--target=nvptx64-nvidia-nvcl", "-march=sm_80")}
FINISH = {
    "ir": ("-O2", "-fno-unroll-loops", "-ffp-contract=on", "-mllvm", "-inline-threshold=10000", "-emit-llvm"),
    "ptx": ("-O3", "-ffp-contract=fast", "-mllvm", "-inline-threshold=10000"),
}
STANDARDS = ("CL1.2", "CL2.0")  # the second only for what the first refuses


def find() -> str:
    """Plain `clang`, or else the newest `clang-NN` on the path."""
    numbered = (one.name for folder in os.get_exec_path() for one in Path(folder).glob("clang-[0-9][0-9]"))
    found = shutil.which("clang") or shutil.which(max(numbered, default="clang"))
    if not found:
        raise Unavailable(
            "counting OpenCL C needs clang, which is not on the path. Install it, as with: sudo apt install clang"
        )
    return found


def compile_to(code: str, source: str, name: str, options: Sequence[str], folder: Path) -> str:
    """Twice: to learn which built-in functions it calls, and then with bodies for those."""
    given, made = folder / "source.cl", folder / "compiled"
    command = [find(), *COMMON, *TARGETS[code], *options, str(given), "-o", str(made)]
    source = bounded.line_directive(name) + source
    given.write_text(source, encoding="utf-8", errors="replace")
    logs = []
    for standard in STANDARDS:
        worked, log = bounded.run([*command, f"-cl-std={standard}", "-O0", "-emit-llvm"], folder)
        if worked:
            bodies = builtins.bodies(bounded.output(made), code)
            given.write_text(bodies + source, encoding="utf-8", errors="replace")
            worked, log = bounded.run([*command, f"-cl-std={standard}", *FINISH[code]], folder)
        if worked:
            return bounded.output(made)
        if re.search("No available targets|unknown target triple", log):
            raise Unavailable("this clang was built without NVPTX. Install a full one, as with: sudo apt install clang")
        logs.append(log)
    raise bounded.refusal("clang", min(logs, key=lambda log: log.count("error:")))
