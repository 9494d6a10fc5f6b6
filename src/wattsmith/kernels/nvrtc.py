"""Compile CUDA with NVRTC, which needs no GPU."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from wattsmith.core.errors import Unavailable
from wattsmith.core.outcome import Failed, Failure

if TYPE_CHECKING:  # it imports NumPy, which counting a kernel does not need
    from wattsmith.kernels.base import Code

OLDEST_DRIVER = 12040  # the first with cuFuncGetParamInfo
FOR_CUDA_12 = "pip install 'cuda-bindings<13' nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12"


@dataclass(frozen=True)
class Compiled:
    image: bytes  # a cubin, or PTX for the driver to finish
    symbol: bytes  # the kernel's name in it


@cache
def target(capability: int) -> str:
    """For a GPU of this compute capability, as in 90."""
    try:
        known: list[int] = nvrtc.nvrtcGetSupportedArchs()[1]
    except RuntimeError as error:
        raise Unavailable("NVRTC cannot be loaded. In Wattsmith's clone, run: pip install '.[cuda]'") from error
    if capability < min(known):
        raise Unavailable(
            f"this NVRTC cannot compile for compute capability {capability / 10}. Use OpenCL, or CUDA 12's: "
            + FOR_CUDA_12
        )
    return f"sm_{capability}" if capability in known else f"compute_{max(one for one in known if one < capability)}"


def check_driver(version: int) -> None:
    """As in 12040. With one that is too old, every variant would fail for no fault of its own."""
    has, major = f"the driver is for CUDA {version // 1000}.{version % 1000 // 10}", nvrtc.nvrtcVersion()[1]
    if version < OLDEST_DRIVER:
        raise Unavailable(f"{has}, and 12.4 is the oldest that will do. Update it, or use OpenCL.")
    if version // 1000 < major:
        raise Unavailable(f"{has}, and cannot load what NVRTC {major} compiles. Update it, or run: {FOR_CUDA_12}")


def compile_for(code: "Code", architecture: str) -> Compiled:
    options = [f"--gpu-architecture={architecture}", "-I.", *headers(), *code.options]
    with _compiled(code.text, options, [code.name]) as program:
        if architecture.startswith("sm_"):
            image = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        else:
            image = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        return Compiled(image, nvrtc.nvrtcGetLoweredName(program, code.name.encode())[1])


def ptx_of(text: str, options: Sequence[str], instances: Sequence[str] = ()) -> str:
    """Of every kernel in the text, and of these instances of its templates."""
    with _compiled(text, options, instances) as program:
        return _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).decode(errors="replace").rstrip("\0")


@contextmanager
def _compiled(text: str, options: Sequence[str], names: Sequence[str]) -> Iterator[Any]:
    _, program = nvrtc.nvrtcCreateProgram(text.encode(errors="replace"), b"source", 0, [], [])
    try:
        for name in names:
            nvrtc.nvrtcAddNameExpression(program, name.encode())  # so that C++ names and templates can be found
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [os.fsencode(option) for option in options])
        if status:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise Failed(Failure.COMPILE, log.decode(errors="replace").strip("\0\n ") or status.name)
        yield program
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def headers() -> list[str]:
    """The options that find CUDA's own."""
    folder = find_nvidia_header_directory("cudart")
    if not folder:
        return []
    return [f"-I{one}" for one in (folder, os.path.join(folder, "cccl")) if os.path.isdir(one)]


def _fetch(program: Any, size_of: Any, fill: Any) -> bytes:
    content = bytearray(size_of(program)[1])
    fill(program, content)
    return bytes(content)
