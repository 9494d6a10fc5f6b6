"""Print docs/reference/results.md, from the types in wattsmith.results. `make docs` runs it."""

import ast
import inspect
import json
import pkgutil
from importlib import import_module
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Union, get_args, get_origin, get_type_hints, is_typeddict

import wattsmith.results

INTRODUCTION = """\
# Results

<!-- `make docs` writes this page from the types in src/wattsmith/results. Edit those. -->

Every command takes `--json FILE`. `--json -` prints only the result, except where a job is wrapped. A result
[replaces only an earlier result of the same command](files.md). Units are in the keys' names. An unknown figure is
`null`, never 0. An interval is `[low, high]`.
"""
NAMES = {float: "number", int: "integer", str: "text", bool: "boolean", NoneType: "null", Any: "any", object: "any"}


def link(record):
    return f"[{record.__name__}](#{record.__name__.lower()})"


def describe(kind, records):
    """In words. Each record that it names is added to `records`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        if kind not in records:
            records.append(kind)
        return link(kind)
    if origin is NotRequired:
        return f"{describe(arguments[0], records)}; may be absent"
    if origin is Annotated:
        return describe(arguments[0], records)
    if origin is Literal:
        return ", ".join(f"`{value if isinstance(value, str) else json.dumps(value)}`" for value in arguments)
    if origin in (Union, UnionType):
        return " or ".join(describe(argument, records) for argument in arguments)
    if origin is tuple and ... not in arguments:
        return "interval" if arguments == (float, float) else f"list of {len(arguments)}"
    if origin in (list, tuple):
        return f"list of {describe(arguments[0], records)}"
    if origin is dict:
        return f"{describe(arguments[1], records)}, by name"
    return NAMES[kind]


def meaning(hint):
    return meaning(get_args(hint)[0]) if get_origin(hint) is NotRequired else hint.__metadata__[-1]


def bases_of(record):
    """Python 3.11 forgets a TypedDict's bases, so they are read from its source."""
    (definition,) = ast.parse(inspect.getsource(record)).body
    bases = (vars(inspect.getmodule(record))[base.id] for base in definition.bases)
    return [base for base in bases if is_typeddict(base)]


def section(record, records):
    bases = bases_of(record)
    inherited = {key for base in bases for key in get_type_hints(base)}
    text = [inspect.cleandoc(record.__doc__ or "")]
    if bases:
        text.append(f"It has the keys of {' and '.join(describe(base, records) for base in bases)}.")
    hints = {key: hint for key, hint in get_type_hints(record, include_extras=True).items() if key not in inherited}
    rows = [f"| `{key}` | {describe(hint, records)} | {meaning(hint)} |" for key, hint in hints.items()]
    table = "\n".join(["| key | type | meaning |", "|---|---|---|", *rows]) if rows else ""
    return "\n\n".join(filter(None, [f"## {record.__name__}", " ".join(filter(None, text)), table])) + "\n"


def kinds():
    modules = (
        import_module(f"wattsmith.results.{one.name}") for one in pkgutil.iter_modules(wattsmith.results.__path__)
    )
    return {kind: record for module in modules for kind, record in getattr(module, "KINDS", {}).items()}


def page():
    records = []
    index = [f"| `{kind}` | {describe(record, records)} |" for kind, record in sorted(kinds().items())]
    sections = [section(record, records) for record in records]  # the list grows as it is read
    assert len({record.__name__ for record in records}) == len(records), "two records have one name"
    return "\n".join([INTRODUCTION, "| `kind` | its keys |", "|---|---|", *index, "", *sections])


if __name__ == "__main__":
    print(page(), end="")
