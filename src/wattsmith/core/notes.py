"""Warnings, each said once and kept for the result."""

from collections.abc import Callable


class Notes:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.said: list[str] = []
        self._say = say

    def __call__(self, text: str) -> None:
        if text not in self.said:
            self.said.append(text)
            self._say(text)
