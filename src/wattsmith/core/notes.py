"""Warnings, each said once and kept for the result."""

import math
from collections.abc import Callable


class Notes:
    def __init__(self, say: Callable[[str], None] = lambda _: None, max_count: float = math.inf) -> None:
        self.said: list[str] = []
        self._say, self._max_count = say, max_count

    def __call__(self, text: str) -> None:
        if text not in self.said and len(self.said) < self._max_count:
            self.said.append(text)
            self._say(text)
