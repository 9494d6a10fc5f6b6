"""Compile CUDA with NVRTC, which needs no GPU."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from wattsmith.core.errors import Unavailable
from wattsmith.core.outcome import Failed, Failure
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


def compile_for(code: Code, architecture: str) -> Compiled:
    options = [f"--gpu-architecture={architecture}", "-I.", *_headers(), *code.options]
    name = code.name.encode()
    _, program = nvrtc.nvrtcCreateProgram(code.text.encode(), b"source", 0, [], [])
    try:
        nvrtc.nvrtcAddNameExpression(program, name)  # so that C++ names and templates can be found
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise Failed(Failure.COMPILE, log.decode(errors="replace").strip("\0\n ") or status.name)
        if architecture.startswith("sm_"):
            image = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        else:
            image = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        return Compiled(image, nvrtc.nvrtcGetLoweredName(program, name)[1])
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _headers() -> list[str]:
    folder = find_nvidia_header_directory("cudart")
    return [f"-I{folder}"] if folder else []


def _fetch(program: Any, size_of: Any, fill: Any) -> bytes:
    content = bytearray(size_of(program)[1])
    fill(program, content)
    return bytes(content)
