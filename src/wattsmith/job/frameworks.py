"""Wait for the GPU work that this process has queued.

Only frameworks that are loaded and in use are asked: asking an idle one would make it claim a GPU.
"""

import sys
from typing import Any


def synchronise() -> list[str]:
    """Returns what went wrong, if anything did."""
    problems = []
    for name, wait in (("torch", _torch), ("jax", _jax), ("cupy", _cupy), ("tensorflow", _tensorflow)):
        if (module := sys.modules.get(name)) is not None:
            try:
                wait(module)
            except Exception as error:
                problems.append(f"{name} could not be synchronised ({error}), so queued work may be missed.")
    return problems


def _torch(torch: Any) -> None:
    if torch.cuda.is_initialized():
        for device in range(torch.cuda.device_count()):
            if torch.cuda.memory_reserved(device):
                torch.cuda.synchronize(device)


def _jax(jax: Any) -> None:
    if sys.modules["jax._src.xla_bridge"].backends_are_initialized():
        jax.block_until_ready(jax.live_arrays())


def _cupy(cupy: Any) -> None:
    if cupy.get_default_memory_pool().total_bytes():
        cupy.cuda.Device().synchronize()


def _tensorflow(tensorflow: Any) -> None:
    context = sys.modules["tensorflow.python.eager.context"].context_safe()
    if context is not None and context._initialized:
        tensorflow.test.experimental.sync_devices()
