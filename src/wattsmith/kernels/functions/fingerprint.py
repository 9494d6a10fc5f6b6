"""A digest of all that a Python function is made of, and the arrays that it can reach.

It follows what is in memory: code, defaults, closures, the globals that the code names, and so on through every helper,
class and object. Of an installed library it takes only the files' sizes and dates. It errs towards a different digest.
"""

import copyreg
import dis
import hashlib
import io
import os
import re
import sys
import sysconfig
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import CellType, CodeType, FunctionType, GetSetDescriptorType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from wattsmith.core.text import shown
from wattsmith.kernels.functions import containers
from wattsmith.kernels.functions.arrays import LiveArray, PlainArray, live

PLAIN = {type(None), bool, int, float, complex, type(...), range}
LOCKS = (type(threading.Lock()), type(threading.RLock()))
STREAMS = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)
STATELESS = (*LOCKS, *STREAMS, GetSetDescriptorType)  # as far as speed goes
NOT_ITS_OWN = {"__dict__", "__weakref__", "__doc__", "__builtins__", "__loader__", "__spec__", "__cached__"}
CACHES = {"_abc_impl", "__slotnames__", "__warningregistry__", "__firstlineno__"}
ANY_GLOBAL = {"globals", "eval", "exec"}
CODE_FILE = re.compile(r"\.(py|c|cc|cpp|cxx|h|hpp|cu|cuh|cl|hip|ptx|cubin|so|sh)$")
DATA_FILE = re.compile(
    r"\.(np[yz]|[ct]sv|txt|gz|json|toml|ya?ml|h5|hdf5|parquet|pth?|safetensors|onnx|pkl|bin|dat|mat|mtx|png|jpe?g|wav)$"
)
TRITON_PARTS = ("fn", "src", "configs", "keys", "values")  # the rest is caches
MAX_HASHED_BYTES = 16 * 2**30
IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
MAX_PATH = 4096
OF_PYTHON_OR_US = ("<frozen", f"{sysconfig.get_path('stdlib')}/", f"{Path(__file__).parents[2]}/")


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    files: list[str]  # the digests of the source files that it names
    unseen: str | None  # something that could have changed without changing the digest
    arrays: list[LiveArray]


def fingerprint(*values: object) -> Fingerprint:
    walk = _Walk()
    walk.through(values)
    return Fingerprint(walk.hash.hexdigest()[:24], walk.files, walk.unseen, walk.arrays)


class _Walk:
    def __init__(self) -> None:
        self.hash, self.arrays, self.files = hashlib.sha256(), list[LiveArray](), list[str]()
        self.unseen: str | None = None
        self._seen: dict[int, tuple[int, object]] = {}  # each is kept, or another could take its id
        self._libraries: set[str] = set()  # their folders and files
        self._hashed_bytes = 0

    def through(self, values: Iterable[object]) -> None:
        waiting = [iter(values)]  # not by recursion, since objects can be linked to any depth
        while waiting:
            try:
                value = next(waiting[-1])
            except StopIteration:
                self._add(")")
                waiting.pop()
            else:
                waiting.append(self._guarded(value))

    def _guarded(self, value: object) -> Iterator[object]:
        try:
            yield from self._parts(value)
        except Exception:  # an object may refuse in any way
            self.unseen = self.unseen or f"an object of type {type(value).__module__}.{type(value).__qualname__}"

    def _add(self, *words: object) -> None:
        self.hash.update(repr(words).encode(errors="backslashreplace"))

    def _parts(self, value: Any) -> Iterable[object]:
        """Adds what it holds directly, and returns the rest."""
        kind = type(value)
        if kind in PLAIN or kind is bytes:
            self._add(value)
        elif kind is str or isinstance(value, Path):
            self._text(str(value))
        elif kind is tuple:  # whether two equal ones are the same object is chance
            return self._items(value)
        elif id(value) in self._seen:
            self._add("as before", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add(kind.__module__, kind.__qualname__)
            return self._contents(value)
        return ()

    def _contents(self, value: Any) -> Iterable[object]:
        kind = type(value)
        if kind is list:
            self.arrays += containers.of_list(value)
            return self._items(value)
        if isinstance(value, dict):
            self.arrays += containers.of_names(value, value)
        if kind in (dict, MappingProxyType):
            return list(value.items())
        if kind in (set, frozenset):
            return sorted(value, key=repr)
        if array := live(value):
            self._array(array)
            return [getattr(value, "requires_grad", None), *([] if array.grad is None else [array.grad])]
        if kind is FunctionType:
            return self._function(value)
        if kind is CodeType:
            counts = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
            self._add(value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames, counts)
            return [value.co_consts, value.co_freevars]
        if kind is CellType:
            with suppress(ValueError):  # it is still empty
                return [value.cell_contents]
            return ()
        if kind is MethodType:
            return [value.__func__, value.__self__]
        if isinstance(value, ModuleType):
            return _patches(value) if self._is_library(value.__name__, value) else _own_items(vars(value))
        if isinstance(value, type):
            self._add(value.__qualname__)
            if self._is_library(value.__module__) and _is_as_shipped(value):
                return _patches(value)
            return [value.__bases__, *_own_items(vars(value))]
        if isinstance(value, weakref.ref):
            return [value()]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, staticmethod | classmethod | cached_property):
            return [value.func if isinstance(value, cached_property) else value.__func__]
        if kind.__module__.startswith("triton.runtime.") and hasattr(value, "fn"):
            return [kind, *(getattr(value, name, None) for name in TRITON_PARTS)]
        return () if isinstance(value, STATELESS) else self._object(value)

    def _object(self, value: Any) -> Iterator[object]:
        """What pickle would store, and the attributes that it might leave out. Nothing is ever unpickled."""
        kind, attributes = type(value), getattr(value, "__dict__", {})
        yield kind
        self.arrays += containers.of_other_array(value) + containers.of_slots(value)
        if type(attributes) is dict:
            self.arrays += containers.of_names(attributes, attributes)
        if not self._is_library(kind.__module__) or "__wrapped__" in attributes:
            yield from _own_items(attributes)
        if isinstance(value, threading.local):
            return
        reduced = value.__reduce_ex__(4) if kind not in copyreg.dispatch_table else copyreg.dispatch_table[kind](value)
        if isinstance(reduced, str):
            yield from (reduced, getattr(value, "__self__", None), sys.modules.get(getattr(value, "__module__", "")))
        else:
            yield from (*reduced[:3], *(tuple(items or ()) for items in reduced[3:5]))

    def _function(self, function: FunctionType) -> Iterator[object]:
        """A library's may wrap the user's, as a decorator does."""
        yield from (function.__defaults__, function.__kwdefaults__, function.__closure__, vars(function))
        names = function.__globals__
        if _is_installed(function.__code__.co_filename) and self._is_library(names.get("__name__", "")):
            self._add(function.__code__.co_qualname)
            return
        yield function.__code__
        codes = list(_nested(function.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        named = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        self.arrays += containers.of_names(names, named) + containers.of_closure(function.__closure__ or ())
        yield from _own_items(names) if named & ANY_GLOBAL else ((name, names.get(name)) for name in sorted(named))
        for level, wanted, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError):
                    yield __import__(step.argval, names, None, wanted.argval, level.argval)

    def _items(self, items: list[Any] | tuple[Any, ...]) -> Iterable[object]:
        if set(map(type, items)) <= PLAIN:
            self._add(tuple(items))
            return ()
        return tuple(items)

    def _text(self, text: str) -> None:
        """It may name an environment variable, code that the function compiles or runs, or data that it reads."""
        self._add(text)
        if len(text) > MAX_PATH or not text.isprintable():
            return
        self._add(variable := os.environ.get(text))
        if DATA_FILE.search(text) and " " not in text and not os.path.isfile(text):
            self.unseen = self.unseen or f"a file whose path is put together from {shown(text)!r}"
        for word in dict.fromkeys([text, *text.split(), *filter(None, [variable])]):
            if word in (text, variable) and word.strip("./") and os.path.isdir(word):
                self._folder(word)
            if not (("/" in word or "." in word) and os.path.isfile(word)):
                continue
            if DATA_FILE.search(word):  # which its own calls may write
                self._add(self._has_room(os.path.getsize(word)) and _file_digest(word))
            elif CODE_FILE.search(word) or _runs(word):
                self.files.append(_file_digest(word))
                self._add(self.files[-1])

    def _folder(self, folder: str) -> None:
        """The function may put the paths of its data files together. A result of ours may lie among them."""
        with suppress(OSError), os.scandir(folder) as entries:
            data = (one for one in entries if DATA_FILE.search(one.name) and not one.name.endswith(".json"))
            files = [(one.name, one.stat()) for one in data]
            self._add(sorted((name, status.st_size, status.st_mtime_ns) for name, status in files))

    def _array(self, array: PlainArray) -> None:
        self.arrays += [array, containers.Placement(array)]
        self._add(array.layout)
        if array.size_bytes and self._has_room(array.size_bytes):
            self.hash.update(array.read().reshape(-1).view(np.uint8).data)

    def _has_room(self, size_bytes: int) -> bool:
        self._hashed_bytes += size_bytes
        if self._hashed_bytes > MAX_HASHED_BYTES:
            self.unseen = self.unseen or f"over {MAX_HASHED_BYTES >> 30} GiB of data"
        return self._hashed_bytes <= MAX_HASHED_BYTES

    def _is_library(self, name: str, module: ModuleType | None = None) -> bool:
        """If it is, this adds its name, and once the state of its package's files."""
        top = name.partition(".")[0]
        module = module or sys.modules.get(name) or sys.modules.get(top)
        places = _places(module) or (_places(sys.modules.get(top)) if top != name else [])
        compiled = [place for place in places if place.endswith(".so")]
        is_standard = top in sys.stdlib_module_names and not places
        if top == "__main__" or not (is_standard or compiled or (places and all(map(_is_installed, places)))):
            return False
        self._add(name)
        if top not in sys.stdlib_module_names:
            new = {*compiled, *filter(_is_installed, _places(sys.modules.get(top)))} - self._libraries
            self._libraries |= new
            self._add(sorted(_files(new)))
        return True


def _own_items(names: Any) -> list[tuple[str, object]]:
    return [(name, value) for name, value in list(names.items()) if name not in NOT_ITS_OWN and name not in CACHES]


def _is_as_shipped(kind: type) -> bool:
    """Of a class that names a library as its module. One that `exec` or a factory has made may do so too."""
    found: object = sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind or bool(kind.__flags__ & IMMUTABLE_TYPE)


def _patches(owner: object) -> list[tuple[str, object]]:
    """The user's own functions in a library's module or class."""
    functions = ((name, one) for name, one in list(vars(owner).items()) if type(one) is FunctionType)
    return [(name, one) for name, one in functions if not _is_installed(one.__code__.co_filename)]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _file_digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _runs(path: str) -> bool:
    return os.access(path, os.X_OK)


def _places(module: ModuleType | None) -> list[str]:
    """A package's folders, or a module's file. Asking for an attribute would make some modules import others."""
    names = vars(module) if module else {}
    return [os.fspath(place) for place in names.get("__path__") or filter(None, [names.get("__file__")])]


def _files(places: Iterable[str]) -> Iterator[tuple[str, int, int]]:
    for place in places:
        paths = (os.path.join(folder, name) for folder, _, names in os.walk(place) for name in names)
        for path in paths if os.path.isdir(place) else [place]:
            if path.endswith((".py", ".so")):
                with suppress(OSError):
                    status = os.stat(path)
                    yield path, status.st_size, status.st_mtime_ns


def _is_installed(path: str) -> bool:
    return f"{path}/".startswith(OF_PYTHON_OR_US) or bool(re.search("/(site|dist)-packages/", path))
