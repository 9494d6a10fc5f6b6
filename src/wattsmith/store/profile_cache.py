"""What earlier runs of a command have learnt, in the user's state folder."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, astuple
from typing import Any

from wattsmith.core.errors import BadInput, Denied
from wattsmith.core.lesson import Knot, Lesson
from wattsmith.store.files import replace_json
from wattsmith.store.state import state_folder

FORMAT = 1
MAX_BYTES = 1_000_000
MAX_KNOTS = 200
MAX_FILES = 500


class ProfileCache:
    def __init__(self, command: Sequence[str], gpu_models: Sequence[str]) -> None:
        # Arguments can hold secrets, so only their digest is kept.
        self._name = f"{_digest([list(command), sorted(set(gpu_models))])}.json"
        self._newer = False

    def load(self) -> list[Lesson]:
        path = state_folder("jobs") / self._name
        try:
            if not path.is_file():
                return []
            if path.stat().st_size > MAX_BYTES:
                raise ValueError("it is too large")
            document = json.loads(path.read_bytes())
            self._newer = document["format"] > FORMAT
            if self._newer:
                raise BadInput("a later release wrote it")
            if document["checksum"] != _digest(document["phases"]):  # a changed digit would still parse
                raise ValueError("checksum")
            return [_lesson(phase) for phase in document["phases"]]
        except (OSError, BadInput) as error:
            raise BadInput(f"{path} cannot be read ({error})") from error
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise BadInput(f"{path} is damaged") from error

    def save(self, lessons: Sequence[Lesson]) -> None:
        if self._newer:
            return
        path = state_folder("jobs") / self._name  # afresh: whose folder it is may have changed in a week
        phases = [
            asdict(lesson) | {"time": list(map(astuple, lesson.time)), "power": list(map(astuple, lesson.power))}
            for lesson in lessons
        ]
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_json(path, {"format": FORMAT, "checksum": _digest(phases), "phases": phases})
        except (OSError, ValueError) as error:
            raise Denied(f"{path} cannot be written ({error})") from error
        with suppress(OSError):  # another run may be tidying too
            files = sorted(path.parent.glob(f"{'[0-9a-f]' * 32}.json"), key=lambda file: file.stat().st_mtime)
            for file in files[:-MAX_FILES]:
                file.unlink()


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _lesson(phase: Any) -> Lesson:
    return Lesson(
        bool(phase["by_limit"]),
        {sign: _within(value, -50, 50) for sign, value in phase["looks"].items()},
        {sign: _within(value, 1e-6, 50) for sign, value in phase["noises"].items()},
        _knots(phase["time"]),
        _knots(phase["power"]),
        tuple((_within(watts, 1, 1e5), _within(depth, 0, 5)) for watts, depth in phase["responses"]),
    )


def _knots(rows: Any) -> tuple[Knot, ...]:
    if not 0 < len(rows) <= MAX_KNOTS:
        raise ValueError(len(rows))
    return tuple(
        Knot(_within(depth, 0, 2), _within(mem_depth, 0, 2), _within(value, -5, 5), _within(sd, 0, 5))
        for depth, mem_depth, value, sd in rows
    )


def _within(value: Any, lowest: float, highest: float) -> float:
    if not lowest <= value <= highest:
        raise ValueError(value)
    return float(value)
