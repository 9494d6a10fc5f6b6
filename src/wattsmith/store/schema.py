"""Check parsed JSON or TOML against a type, with msgspec, and say in one line what is wrong."""

import functools
import operator
import re
from types import NoneType, UnionType
from typing import Annotated, Any, NotRequired, TypeVar, Union, cast, get_args, get_origin, get_type_hints, is_typeddict

import msgspec

from wattsmith.core.errors import BadInput
from wattsmith.core.text import shown

# The bounds leave room to multiply. NaN and the infinities are outside them too.
Number = Annotated[float, msgspec.Meta(gt=-1e30, lt=1e30)]
Whole = Annotated[int, msgspec.Meta(gt=-(2**63), lt=2**63 - 1)]
_WORDS = {
    "float": "a number",
    "int": "a whole number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
}

T = TypeVar("T")


def convert(value: object, kind: type[T], source: str, remedy: str) -> T:
    """`source` names the file in the message."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise BadInput(f"in {source}, {_explain(str(error))}. {remedy}".rstrip()) from error
    except UnicodeEncodeError as error:
        raise BadInput(f"in {source}, a key or a choice is not valid Unicode. {remedy}".rstrip()) from error


def convert_result(value: object, kind: type[T], source: str) -> T:
    """For a result's TypedDict. An absent key is null or empty where it may be, and an unknown key is dropped."""
    remedy = "Mend that value, or write the result again with --json."
    converted: T = msgspec.to_builtins(convert(value, _lenient(cast(Any, kind)), source, remedy))
    return converted


@functools.cache
def _lenient(kind: Any) -> Any:
    """The same type with bounded numbers, and with a Struct that has defaults in place of each TypedDict."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        return msgspec.defstruct(kind.__name__, [_field(name, hint) for name, hint in hints.items()], kw_only=True)
    if origin is Annotated:
        return _lenient(arguments[0])
    if origin in (Union, UnionType):
        return functools.reduce(operator.or_, map(_lenient, arguments))
    if origin in (list, tuple, dict):
        return origin[tuple(map(_lenient, arguments))]
    return {float: Number, int: Whole}.get(kind, kind)


def _field(name: str, hint: Any) -> tuple[Any, ...]:
    if get_origin(hint) is NotRequired:
        return name, _lenient(get_args(hint)[0]) | msgspec.UnsetType, msgspec.UNSET
    kind = _lenient(hint)
    if get_origin(kind) in (list, dict):
        return name, kind, get_origin(kind)()
    return (name, kind, None) if NoneType in get_args(kind) else (name, kind)


def _explain(message: str) -> str:
    """msgspec's are like "Expected `float | null`, got `str` - at `$.devices[0].energy_j`"."""
    problem, _, place = message.partition(" - at `$")
    path = shown(place.strip(".`"))
    if field := re.fullmatch(r"Object (missing required|contains unknown) field `(.*)`", problem, re.DOTALL):
        key = ".".join(filter(None, (path, shown(field[2]))))
        return f"{key} is missing" if field[1].startswith("missing") else f"{key} is not a known key"
    problem = re.sub(r"`([\w |]+)`", lambda names: _in_words(names[1]), shown(problem, 200))
    if problem.startswith("Expected"):
        return f"{path or 'the whole'} {problem.replace('Expected', 'should be').replace(', got', ', and is')}"
    return f"{path or 'the whole'} is wrong ({problem})"


def _in_words(type_names: str) -> str:
    return " or ".join(_WORDS.get(name, name) for name in type_names.split(" | "))
