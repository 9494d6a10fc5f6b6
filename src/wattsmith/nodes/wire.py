"""Messages as JSON. Anybody who can reach the store can write to it, so every value is checked and bounded."""

import json
from collections.abc import Callable
from dataclasses import fields
from functools import cache, lru_cache
from typing import Any

from wattsmith.core.measurement import Measurement
from wattsmith.core.objective import Metric, Objective
from wattsmith.core.observation import Activity
from wattsmith.core.setting import Offer, Setting
from wattsmith.devices.base import Identity
from wattsmith.job.listener import KINDS
from wattsmith.nodes.courier import MOST_BYTES
from wattsmith.nodes.messages import Call, Device, Message, Part, Profile, Progress, Receipt, Report

FORMAT = 1
MOST_DEVICES = 128
MOST_CLOCKS = 2048
MOST_MARKS = 512
LONGEST_TEXT = 500
LONGEST_PROFILE = 2**15

Check = Callable[[Any], Any]


def encode(message: Message) -> bytes:
    return _dumps([FORMAT, type(message).__name__, message]).encode()


def decode(data: bytes) -> Message:
    """Raises ValueError for anything but a message."""
    try:
        version, kind, values = json.loads(data if len(data) <= MOST_BYTES else b"")
        if version != FORMAT:
            raise ValueError("another release")
        message: Message = _MESSAGES[kind](values)
    except (TypeError, LookupError, RecursionError) as error:
        raise ValueError("malformed") from error
    if isinstance(message, Report):
        profile = message.profile
        lengths = (len(message.powers_w), len(message.activities))
        if lengths != (len(profile.gpus), len(profile.crew)) or not set(profile.crew) <= set(profile.gpus):
            raise ValueError("its GPUs do not match")
    return message


def _plain(value: Any) -> Any:
    """A record is the list of its fields. A profile is a text within the text, so that it is read only once."""
    return _written_profile(value) if isinstance(value, Profile) else _values(value)


def _values(record: Any) -> list[Any]:
    return [getattr(record, name) for name in _names(type(record))]  # type: ignore[arg-type]


@cache
def _names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


_dumps = json.JSONEncoder(separators=(",", ":"), default=_plain).encode


@lru_cache(maxsize=256)
def _written_profile(profile: Profile) -> str:
    return _dumps(_values(profile))


@lru_cache(maxsize=2048)
def _read_profile(text: str) -> Any:
    return _PROFILE(json.loads(text if len(text) <= LONGEST_PROFILE else ""))


def _number(lowest: float, highest: float, kinds: tuple[type, ...] = (float, int)) -> Check:
    def check(value: Any) -> Any:
        if type(value) not in kinds or not lowest <= value <= highest:
            raise ValueError("a number is out of range")
        return value

    return check


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("no text")
    return "".join(letter if letter.isprintable() else "?" for letter in value[:LONGEST_TEXT])


def _one_of(*allowed: Any) -> Check:
    return lambda value: allowed[allowed.index(value)]


def _maybe(check: Check) -> Check:
    return lambda value: None if value is None else check(value)


def _each(check: Check, most: int) -> Check:
    def checked(values: Any) -> tuple[Any, ...]:
        if not isinstance(values, list) or len(values) > most:
            raise ValueError("a list is too long")
        return tuple(map(check, values))

    return checked


def _record(make: Callable[..., Any], *checks: Check) -> Check:
    return lambda values: make(*[check(value) for check, value in zip(checks, values, strict=True)])


def _pair(first: Check, second: Check) -> Check:
    return _record(lambda *pair: pair, first, second)


def _clocks(values: Any) -> tuple[int, ...]:
    return tuple(sorted(set(_each(_number(1, 1e5, (int,)), MOST_CLOCKS)(values)), reverse=True))


def _reading(highest: float, kinds: tuple[type, ...] = (float, int)) -> Check:
    """What a sensor gave. One that is absurd is unknown, and does not cost its node the round."""
    return lambda value: value if type(value) in kinds and 0 <= value <= highest else None


_FLAG, _COUNT, _TIME = _one_of(False, True), _number(0, 2**53, (int,)), _number(-1e12, 1e12)
_TEXTS, _WORDS = _each(_text, MOST_DEVICES), _maybe(_text)
_MHZ, _LIMIT = _maybe(_number(1, 1e5, (int,))), _number(1, 1e5)
_WATTS, _JOULES, _SHARE, _CLOCK = _reading(1e5), _reading(1e15), _reading(10), _reading(1e5, (int,))
_STEPS, _SECONDS = _number(0, 2**53), _number(0, 1e10)
_SETTING = _record(Setting, _MHZ, _MHZ, _maybe(_LIMIT))
_PROGRESS = _record(Progress, _one_of(None, *KINDS), _COUNT, _FLAG, _maybe(_STEPS))
_PROFILE = _record(
    Profile,
    *(_text, _text, _TEXTS),
    _maybe(_record(Objective, Metric, _number(0, 1e4), _number(0, 1e9))),
    *(_WORDS, _TEXTS, _TEXTS),
    _record(Offer, _clocks, _clocks, _maybe(_pair(_LIMIT, _number(0, 1e5)))),
    *(_each(_pair(_text, _text), MOST_DEVICES), _FLAG, _maybe(_COUNT)),
)
_IDENTITY = _record(
    Identity,
    _text,
    _text,
    _one_of("gpu", "cpu"),
    _text,
    _SECONDS,
    _maybe(_SECONDS),
    _FLAG,
    _WORDS,
    _WORDS,
    _FLAG,
    _WORDS,
)
_MEASUREMENT = _record(
    Measurement, _SECONDS, _JOULES, _one_of(None, "counter", "sampled", "simulated"), _JOULES, _WORDS
)
_DEVICE = _record(Device, _IDENTITY, _MEASUREMENT, _FLAG, _FLAG, _FLAG, _WATTS, _WATTS, _TEXTS)
_MESSAGES = {
    "Call": _record(Call, _COUNT, _SETTING, _FLAG, _WORDS),
    "Report": _record(
        Report,
        *(_COUNT, _TIME, _read_profile, _SETTING, _TIME, _each(_WATTS, MOST_DEVICES)),
        _each(_record(Activity, _SHARE, _SHARE, _CLOCK, _CLOCK), MOST_DEVICES),
        *(_PROGRESS, _each(_pair(_TIME, _STEPS), MOST_MARKS)),
    ),
    "Part": _record(
        Part,
        *(_text, _text, _SECONDS, _number(0, 255, (int,)), _PROGRESS, _FLAG),
        *(_each(_DEVICE, MOST_DEVICES), _TEXTS, _WORDS),
    ),
    "Receipt": _record(Receipt, _text, _FLAG),
}
