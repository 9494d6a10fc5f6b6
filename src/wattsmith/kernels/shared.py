"""Arrays in shared memory, which every worker maps read-only. Through a pipe, each would need its own copy."""

import mmap
import os
import pickle
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SharedLayout:
    """What a worker is sent beside the descriptor."""

    pickled: bytes  # without the arrays' contents
    spans: list[tuple[int, int]]

    def mapped(self, descriptor: int) -> Any:
        """It closes the descriptor."""
        with open(descriptor, "rb") as file:
            memory = memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
        return pickle.loads(self.pickled, buffers=[memory[start:end] for start, end in self.spans])


class Shared:
    def __init__(self, value: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickled, spans = pickle.dumps(value, 5, buffer_callback=buffers.append), []
        self.file = open(os.memfd_create("wattsmith-arguments"), "wb")  # noqa: SIM115
        for buffer in buffers:
            start = self.file.seek(-self.file.tell() % mmap.PAGESIZE, os.SEEK_CUR)
            spans.append((start, start + self.file.write(buffer.raw())))
        self.file.truncate(self.file.tell() + 1)  # an empty file cannot be mapped
        self.layout = SharedLayout(pickled, spans)
