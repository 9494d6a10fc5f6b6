"""Messages as JSON. Fields go by name and are checked against their annotations, so a record may gain optional ones."""

from typing import Any, get_args

import msgspec

from wattsmith.core.text import printable
from wattsmith.nodes.messages import Message, Report

FORMAT = 2
MAX_BYTES = 2**18
MAX_STEP_EVENTS = 512
MAX_TEXT = 500

_ENVELOPE = msgspec.json.Decoder(tuple[int, str, msgspec.Raw])
_DECODERS = {(FORMAT, kind.__name__): msgspec.json.Decoder(kind) for kind in get_args(Message)}


def encode(message: Message) -> bytes:
    content = msgspec.to_builtins(message, enc_hook=lambda number: number.item())  # NumPy's scalars
    return msgspec.json.encode((FORMAT, type(message).__name__, _printable(content)))


def decode(data: bytes) -> Message:
    """Raises ValueError for anything but a message."""
    if len(data) > MAX_BYTES:
        raise ValueError("too long")
    try:
        version, kind, content = _ENVELOPE.decode(data)
        message: Message = _DECODERS[version, kind].decode(content)
    except (msgspec.DecodeError, KeyError, RecursionError) as error:
        raise ValueError("malformed, or of another release") from error
    if isinstance(message, Report):
        profile = message.profile
        lengths = (len(message.powers_w), len(message.activities))
        if lengths != (len(profile.gpus), len(profile.leased)) or not set(profile.leased) <= set(profile.gpus):
            raise ValueError("its GPUs do not match")
    return message


def _printable(value: Any) -> Any:
    """A note may quote the name of a file or a process, which need not be UTF-8 and could drive a terminal."""
    if isinstance(value, str):
        return printable(value[:MAX_TEXT])
    if isinstance(value, dict):
        return {name: _printable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) is int else _printable(item) for item in value]
    return value
