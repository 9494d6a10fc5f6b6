"""The arrays of NumPy, PyTorch and CuPy that a function may change in place. No framework is imported here."""

import sys
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import psutil

from wattsmith.core.errors import BadInput
from wattsmith.kernels.base import Array
from wattsmith.kernels.buffers import Inputs


class LiveArray(ABC):
    """The caller's own, wherever it lies."""

    on_gpu = False

    def __init__(self, array: Any) -> None:
        self.value = self._array = array

    @property
    def size_bytes(self) -> int:
        return int(self._array.nbytes)

    @property
    def layout(self) -> object:
        """All but its contents."""
        return str(self._array.dtype), self._array.shape, self._array.strides

    @property
    def can_change(self) -> bool:
        return self.size_bytes > 0

    @abstractmethod
    def read(self) -> Array:
        """Its bits, on the host. They may share its memory."""

    @abstractmethod
    def restorer(self, bits: Array) -> Callable[[], object]:
        """Something quick that makes it hold these again."""


class PlainArray(LiveArray):
    grad: Any = None

    def __init__(self, array: Any, view: Any) -> None:
        super().__init__(view)  # which keeps its shape and stays writeable, whatever is done to the array
        self.value = array

    @property
    def is_zero(self) -> bool:
        return not self.read().reshape(-1).view(np.uint8).any()

    def place(self) -> tuple[int, ...]:
        """Where the caller's array has its values now, and in what type and shape."""
        return self.value.dtype.num, *self.value.shape

    def put_in_place(self) -> None:
        if self.value.dtype != self._array.dtype:
            self.value.dtype = self._array.dtype
        self.value.shape = self._array.shape

    @abstractmethod
    def filler(self) -> Callable[[], object]:
        """Something that allocates as much where this lies, with every bit set. It does not keep this alive."""


class _NumPy(PlainArray):
    @property
    def can_change(self) -> bool:
        return super().can_change and self._array.flags.writeable

    def read(self) -> Array:
        return np.ascontiguousarray(self._array)

    def restorer(self, bits: Array) -> Callable[[], object]:
        return partial(np.copyto, self._array, bits.reshape(self._array.shape))

    def filler(self) -> Callable[[], object]:
        return partial(np.full, self.size_bytes, 255, np.uint8)


class _CuPy(PlainArray):
    on_gpu = True

    def read(self) -> Array:
        return np.ascontiguousarray(self._array.get())

    def restorer(self, bits: Array) -> Callable[[], object]:
        with self._array.device:
            original = sys.modules["cupy"].asarray(bits.reshape(self._array.shape))
        return partial(self._array.__setitem__, ..., original)

    def filler(self) -> Callable[[], object]:
        return partial(sys.modules["cupy"].full, self.size_bytes, 255, np.uint8)


class _Torch(PlainArray):
    def __init__(self, tensor: Any) -> None:
        super().__init__(tensor, tensor.data)  # which autograd does not watch
        self.on_gpu = tensor.device.type != "cpu"
        self.grad = self._present_grad()

    def _present_grad(self) -> Any:
        return self.value.grad if self.value.is_leaf else None

    def place(self) -> tuple[int, ...]:
        return self.value.data_ptr(), id(self._present_grad()), *self.value.shape, *self.value.stride()

    def put_in_place(self) -> None:
        self.value.data = self._array
        if self._present_grad() is not self.grad:
            self.value.grad = self.grad

    @property
    def layout(self) -> object:
        return str(self._array.dtype), tuple(self._array.shape), self._array.stride(), str(self._array.device)

    @property
    def can_change(self) -> bool:
        expanded = any(
            size > 1 and not step for size, step in zip(self._array.shape, self._array.stride(), strict=True)
        )
        return super().can_change and not expanded

    def read(self) -> Array:
        torch = sys.modules["torch"]
        flat = self._array.cpu().resolve_conj().contiguous().as_strided([self._array.numel()], [1])
        # NumPy has no bfloat16, and after `numpy()` the tensor could never be resized.
        return np.from_dlpack(flat.view(torch.uint8)).view(f"V{flat.element_size()}")

    def restorer(self, bits: Array) -> Callable[[], object]:
        torch, tensor = sys.modules["torch"], self._array
        original = torch.from_numpy(bits.view(np.uint8)).view(tensor.dtype).view(tensor.shape).to(tensor.device)
        return partial(torch.inference_mode()(tensor.copy_), original)

    def filler(self) -> Callable[[], object]:
        torch = sys.modules["torch"]
        return partial(torch.full, [self.size_bytes], 255, dtype=torch.uint8, device=self._array.device)


def live(value: object) -> PlainArray | None:
    """None unless it is a plain array."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if isinstance(value, np.ndarray) and not value.dtype.hasobject and not isinstance(value, np.ma.MaskedArray):
        return _NumPy(value, value.view())
    if torch and isinstance(value, torch.Tensor):
        plain = type(value.data) is torch.Tensor and value.layout is torch.strided
        return _Torch(value) if plain and not (value.is_meta or value.is_quantized or value.is_nested) else None
    return _CuPy(value, value.view()) if cupy and isinstance(value, cupy.ndarray) else None


@contextmanager
def overwritten(arrays: Sequence[PlainArray]) -> Iterator[None]:
    """With zeros. They get their contents back."""
    contents = [array.read().copy() for array in arrays]
    try:
        for array, bits in zip(arrays, contents, strict=True):
            array.restorer(np.zeros_like(bits))()
        yield
    finally:
        for array, bits in zip(arrays, contents, strict=True):
            array.restorer(bits)()


def that_fit(arrays: Iterable[LiveArray]) -> list[LiveArray]:
    """The smallest, as long as there is ample room for their copies."""
    ordered = sorted(arrays, key=lambda one: one.size_bytes)
    return ordered[: bisect(list(accumulate(one.size_bytes for one in ordered)), _room_bytes() / 2)]


def _room_bytes() -> float:
    return psutil.virtual_memory().available / 2


class LiveInputs(Inputs):
    """A function's."""

    def __init__(self, arrays: Iterable[LiveArray]) -> None:
        self._arrays = {str(at): one for at, one in enumerate(arrays) if one.can_change}
        total = sum(one.size_bytes for one in self._arrays.values())
        if total > _room_bytes():
            raise BadInput(
                f"the function can reach {total / 2**30:.1f} GiB of arrays, and there is no room to keep a copy of "
                "them. If it reads nothing that it writes, give restore=False."
            )
        super().__init__({name: self.read(name) for name in self._arrays})

    def upload(self) -> None:
        self.restore()
        self.keep_originals(self.find_changed())  # of any that only a later call has changed
        self.restore()
        self._restorers = {}

    def peek(self, name: str) -> Array:
        return self._arrays[name].read()

    def _restorer(self, name: str) -> Callable[[], object]:
        return self._arrays[name].restorer(self._given[name])
