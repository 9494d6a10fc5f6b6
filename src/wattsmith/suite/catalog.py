"""Find the programs. Adding one is adding its folder."""

from importlib import import_module
from pathlib import Path
from typing import cast

from wattsmith.kernels.base import with_macros
from wattsmith.suite.base import Program

HERE = Path(__file__).parent


def names(group: str = "programs") -> list[str]:
    return sorted(path.parent.name.replace("_", "-") for path in (HERE / group).glob("*/__init__.py"))


def _folder(name: str) -> Path:
    return HERE / ("probes" if name in names("probes") else "programs") / name.replace("-", "_")


def load(name: str) -> Program:
    return cast(Program, import_module(".".join([__package__, *_folder(name).parts[-2:]])))


def kernel_source(name: str) -> str:
    """For OpenCL and CUDA alike."""
    text = (_folder(name) / "kernels.cl").read_text()
    return (HERE / "dialect.h").read_text() + with_macros(text, load(name).MACROS)


def openmp_source(name: str) -> str:
    return (_folder(name) / "openmp.c").read_text()
