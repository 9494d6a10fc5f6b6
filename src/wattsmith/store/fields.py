"""A result's values, checked as they are read. What is absent or null is unknown; a wrong type is refused."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn

from wattsmith.core.errors import BadInput

LARGEST = 1e30  # leaves room to multiply; NaN and the infinities fail the same test


class Fields:
    def __init__(self, values: Mapping[str, Any], source: str, path: str = "") -> None:
        self.values, self._source, self._path = values, source, path

    def number(self, key: str) -> float | None:
        return self._number(key, self.values.get(key))

    def numbers(self, key: str) -> list[float | None]:
        return [self._number(place, value) for place, value in self._items(key)]

    def interval(self, key: str) -> tuple[float, float] | None:
        if not (ends := self.numbers(key)):
            return None
        if len(ends) != 2:
            self.refuse(key, "[low, high]", self.values[key])
        low, high = ends
        return None if low is None or high is None else (low, high)

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        return value if isinstance(value, str | None) else self.refuse(key, "text", value)

    def texts(self, key: str) -> list[str]:
        return [
            value if isinstance(value, str) else self.refuse(place, "text", value) for place, value in self._items(key)
        ]

    def flag(self, key: str) -> bool | None:
        value = self.values.get(key)
        return value if isinstance(value, bool | None) else self.refuse(key, "true or false", value)

    def record(self, key: str) -> "Fields":
        value = self.values.get(key)
        return self._record(key, {} if value is None else value)

    def records(self, key: str) -> list["Fields"]:
        return [self._record(place, value) for place, value in self._items(key)]

    def refuse(self, key: str, wanted: str, value: object) -> NoReturn:
        if isinstance(value, list):
            found = f"a list of {len(value):,}"
        else:
            found = "an object" if isinstance(value, dict) else json.dumps(value)[:40]
        raise BadInput(
            f"in {self._source}, {self._path}{key} should be {wanted}, and is {found}. "
            "Mend that value, or write the result again with --json."
        )

    def _number(self, place: str, value: Any) -> float | None:
        if value is None:
            return None
        if type(value) not in (int, float):
            self.refuse(place, "a number", value)
        if not abs(value) < LARGEST:
            self.refuse(place, f"null or a number within ±{LARGEST:g}", value)
        return float(value) if abs(value) > 1 / LARGEST else 0.0

    def _record(self, place: str, value: object) -> "Fields":
        if not isinstance(value, dict):
            self.refuse(place, "an object", value)
        return Fields(value, self._source, f"{self._path}{place}.")

    def _items(self, key: str) -> list[tuple[str, Any]]:
        values = self.values.get(key)
        if not isinstance(values, list | None):
            self.refuse(key, "a list", values)
        return [(f"{key}[{at}]", value) for at, value in enumerate(values or [])]
