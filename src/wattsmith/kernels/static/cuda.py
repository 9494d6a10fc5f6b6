"""Compile CUDA to PTX with NVRTC, which takes no host code and comes with no standard headers.

NVRTC cannot be interrupted, so this module is also the program of a child process that runs it.
"""

import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from wattsmith.core.errors import BadInput, Unavailable, WattsmithError
from wattsmith.core.extras import extra
from wattsmith.core.outcome import Failed
from wattsmith.kernels.static import bounded, host

CAPABILITY = 80
OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--disable-warnings")
MAX_ROUNDS = 12
STAND_IN = Path(__file__).with_name("standard.h")
_STANDARD = """
    assert.h ctype.h errno.h float.h inttypes.h limits.h math.h stdarg.h stdbool.h stddef.h stdint.h stdio.h stdlib.h
    string.h time.h unistd.h sys/time.h cassert cfloat cinttypes climits cmath cstddef cstdint cstdio cstdlib cstring
    ctime algorithm array chrono fstream iomanip iostream map memory numeric random sstream stdexcept string vector
"""
STANDARD = _STANDARD.split()
NVIDIAS = ("crt/", "nv/", "cuda/", "cub/")
USE_NVCC = "If nvcc compiles it, give the output of `nvcc -ptx` instead."


def compile_to_ptx(source: str, name: str, options: Sequence[str], folder: Path) -> tuple[str, list[str]]:
    """With notes on what was left out."""
    (folder / "request").write_text(json.dumps([source, name, options]))
    worked, log = bounded.run([sys.executable, "-P", "-m", __name__, str(folder)], folder)
    if not worked:
        raise bounded.refusal("NVRTC", log[-600:], USE_NVCC)
    reply = json.loads((folder / "reply").read_text())
    if "error" in reply:
        raise (Unavailable if reply["unavailable"] else BadInput)(reply["error"])
    return bounded.output(folder / "compiled"), reply["notes"]


def _compile(source: str, name: str, options: Sequence[str], folder: Path) -> tuple[str, list[str]]:
    """Leave out the host code that NVRTC objects to, and try again."""
    with extra("cuda"):
        from wattsmith.kernels import nvrtc
    nvrtc.target(CAPABILITY)
    searched = [one[2:] for one in (*options, *nvrtc.headers()) if one.startswith("-I")]
    wanted = re.findall(r"^[ \t]*#[ \t]*include[ \t]*<((?:[\w+-]+/){0,4}\w[\w.+-]{0,60})>", source, re.MULTILINE)
    absent = [one for one in dict.fromkeys(wanted) if not any(Path(place, one).exists() for place in searched)]
    absent = [one for one in absent if one not in STANDARD and not one.startswith(NVIDIAS)]
    for one in (*STANDARD, *absent[:100]):
        (folder / "include" / one).parent.mkdir(parents=True, exist_ok=True)
        (folder / "include" / one).write_text(f'#include "{STAND_IN}"\n')
    options = [f"--gpu-architecture=compute_{CAPABILITY}", *OPTIONS, *options, *nvrtc.headers(), f"-I{folder}/include"]
    notes = [f"<{one}> was not found, and is left out" for one in absent]
    code, directive = host.CudaSource(source), bounded.line_directive(name)
    instances = host.launched_templates(source)
    opened = host.using_namespaces(source) if instances else ""
    place = re.compile(rf"^{re.escape(directive[9:-2])}\((\d+)\): (?:catastrophic )?error", re.MULTILINE)
    log = ""
    for _ in range(MAX_ROUNDS):
        try:
            ptx = nvrtc.ptx_of(directive + code.text + opened, options, instances)
            return ptx, notes + code.notes
        except Failed as failure:
            log = str(failure)
        if any(f'cannot open source file "{one}' in log for one in NVIDIAS):
            raise Unavailable("some of CUDA's headers are missing. Run: pip install nvidia-cuda-crt nvidia-cuda-cccl")
        if code.leave_out([int(line) for line in place.findall(log)]):
            continue
        kept = [one for one in instances if not re.search(rf"#pragma nv_mangled_name {re.escape(one)}\s", log)]
        if kept == instances:
            break
        notes += [f"{one} cannot be instantiated outside its host code" for one in instances if one not in kept]
        instances = kept
    raise bounded.refusal("NVRTC", log, "".join(f"note: {one}\n" for one in notes + code.notes) + USE_NVCC)


def _serve(folder: Path) -> None:
    source, name, options = json.loads((folder / "request").read_text())
    reply: dict[str, object]
    try:
        ptx, notes = _compile(source, name, options, folder)
        (folder / "compiled").write_text(ptx)
        reply = {"notes": notes}
    except WattsmithError as error:
        reply = {"error": str(error), "unavailable": isinstance(error, Unavailable)}
    (folder / "reply").write_text(json.dumps(reply))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
