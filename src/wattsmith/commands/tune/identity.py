"""What a journalled trial depends on. When any of it changes, the trial is measured again."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import astuple, replace
from itertools import islice
from pathlib import Path

import numpy as np

from wattsmith.core.digest import digest
from wattsmith.kernels.base import Array, Code, ComputeDevice
from wattsmith.tuning.problem import Kernel, KernelData, Problem

MAX_HEADERS, MAX_HEADER_BYTES = 1000, 16 * 2**20
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)', re.MULTILINE)


def key_of(*content: object) -> str:
    return digest(content, 24)


def of_problem(problem: Problem, data: KernelData | str, device: ComputeDevice, conditions: object) -> str:
    """`data` may be what `of_data` made of it, since large arrays take long to read."""
    kernels = [problem.kernel, *filter(None, [problem.reference])]
    return key_of(
        [(astuple(kernel.code), of_headers(kernel.code, problem.folder)) for kernel in kernels],
        [size for kernel in kernels[1:] for size in of_sizes(kernel, problem)],
        json.loads(data if isinstance(data, str) else of_data(data)),
        [problem.language, problem.tolerance, astuple(device), conditions],
    )


def of_data(data: KernelData) -> str:
    return json.dumps([_of_arrays(data.arguments), _of_arrays(data.answers), list(data.answers), list(data.outputs)])


def of_sizes(kernel: Kernel, problem: Problem) -> list[object]:
    return [
        (size.text, [problem.domain.constants.get(name) for name in sorted(size.names)])
        for size in (*kernel.global_size, *kernel.local_size, kernel.shared_bytes)
    ]


def include_folders(code: Code, folder: Path) -> list[Path]:
    """Its own, and those named with -I."""
    named = re.findall(r"(?:^|\n)(?:-I\s*|--include-path[=\s])(.+)", "\n".join(code.options))
    return [folder, *(folder / name.strip('"') for name in named)]


def headers(code: Code, folder: Path) -> dict[Path, str]:
    return dict(islice(_headers(code.text, include_folders(code, folder)), MAX_HEADERS))


def of_headers(code: Code, folder: Path) -> str:
    return key_of(*headers(code, folder).values())


def stamped(kernel: Kernel, folder: Path) -> Kernel:
    """Some drivers cache a program by its own text, and would miss a change in a header."""
    code = kernel.code
    return replace(kernel, code=replace(code, text=f"{code.text}\n\n// {of_headers(code, folder)}\n"))


def _headers(text: str, folders: list[Path]) -> Iterator[tuple[Path, str]]:
    waiting, seen = [(text, folders[0])], set()
    while waiting:
        text, beside = waiting.pop()
        for path in (folder / name for name in INCLUDE.findall(text) for folder in (beside, *folders)):
            with suppress(OSError, ValueError):
                if path.is_file() and path.resolve() not in seen and path.stat().st_size <= MAX_HEADER_BYTES:
                    seen.add(path.resolve())
                    waiting.append((path.read_text("latin-1"), path.parent))
                    yield path, waiting[-1][0]


def _of_arrays(arrays: Mapping[str, Array]) -> list[object]:
    return [
        (one.dtype.str, one.shape, hashlib.sha256(np.ascontiguousarray(one).data).hexdigest())
        for one in arrays.values()
    ]
