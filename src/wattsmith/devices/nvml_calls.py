"""Call an NVML function that may fail, or that this GPU may lack."""

from collections.abc import Callable
from typing import Any

import pynvml as nvml

from wattsmith.core.errors import DeviceLost

GONE = (nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED)
MAX_FAILURES = 20  # a stray failure proves nothing, so a feature is absent only if it fails this often


def ask(function: Callable[..., Any], *arguments: object) -> Any:
    """The driver's answer, or None if it has none just now."""
    try:
        return function(*arguments)
    except nvml.NVMLError as error:
        if error.value in GONE:
            raise DeviceLost(f"it no longer answers ({error})") from error
        return None
    except UnicodeDecodeError:  # some drivers garble a GPU's name
        return None
