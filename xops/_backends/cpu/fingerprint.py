"""A hash of all that Numba would compile into a kernel, taken from the objects in memory.

It follows bytecode to the globals, closures, helpers, intrinsics, classes and constants that it
names. It reads no file, and leaves out docstrings, line numbers and addresses.
"""

import dis
import hashlib
import struct
import sys
import weakref
from collections.abc import Iterator, Mapping
from functools import lru_cache
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from xops._backends.cpu import numba_compat

# What these define is known by its name, since their versions are part of every cache key.
_LIBRARIES = {"numba", "numpy", "llvmlite", *sys.stdlib_module_names}
_ATOMS = type(None), type(...), bool, int, complex, str, bytes, range
_CLASS_BOOKKEEPING = {
    *("__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__orig_bases__"),
    *("__dataclass_fields__", "__dataclass_params__", "_abc_impl"),
    *("__classdictcell__", "__static_attributes__"),
}

# Numba compiles a helper once, with the values that it saw then. So after a definition has changed
# in this process, what is in memory no longer tells what would be compiled.
_first_seen: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()


class NoFingerprint(Exception):
    """Something that a kernel reaches has no lasting description."""


def fingerprint(*roots: Any) -> str:
    """Return a hash of `roots` and all that they reach, or raise `NoFingerprint`."""
    walk = _Walk()
    walk.add(roots)
    # Overloads, lowerings and data models are named by no code: Numba finds them in its registries.
    waiting = [entry for entry in numba_compat.extensions() if not _in_library(entry[0])]
    while reached := [entry for entry in waiting if walk.reaches(*entry)]:
        waiting = [entry for entry in waiting if entry not in reached]
        walk.add(sorted(reached, key=lambda entry: entry[0].__module__))
    return walk.hash.hexdigest()


def _in_library(definition: Any) -> bool:
    if isinstance(definition, ModuleType):
        return definition.__name__.partition(".")[0] in _LIBRARIES
    return str(getattr(definition, "__module__", "")).partition(".")[0] in _LIBRARIES


class _Walk:
    """A traversal of definitions: functions, classes and modules, which may form cycles."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.numbers: dict[Any, int] = {}
        self.modules: set[str] = set()

    def add(self, value: Any) -> None:
        """Hash `value`, and every definition that it reaches and that is not yet hashed."""
        try:
            self._visit(value, None)
        except (TypeError, ValueError, ImportError, RecursionError) as error:
            raise NoFingerprint(error) from error

    def reaches(self, implementation: Any, targets: tuple[Any, ...]) -> bool:
        """Return whether a Numba extension may take part in the code seen so far."""
        return implementation.__module__ in self.modules or any(
            target in self.numbers for target in targets
        )

    def _visit(self, contents: Any, owner: Any) -> None:
        references: list[Any] = []
        text = _describe(contents, references).encode()
        if owner is not None:
            state = hashlib.sha256(text).digest(), [id(other) for other in references]
            if _first_seen.setdefault(owner, state) != state:
                _first_seen[owner] = None
                raise NoFingerprint(f"{owner!r} has changed since it was first compiled")
        self.hash.update(text)
        for definition in references:
            is_new = definition not in self.numbers
            self.hash.update(b"#%d;" % self.numbers.setdefault(definition, len(self.numbers)))
            if is_new:
                self.modules.add(getattr(definition, "__module__", definition.__name__))
                self._visit(_contents(definition), definition)


def _contents(definition: Any) -> Any:
    """Return the values that make up a function, class or module."""
    if isinstance(definition, ModuleType):
        return {name: value for name, value in vars(definition).items() if name[:2] != "__"}
    if isinstance(definition, type):
        name = definition.__module__, definition.__qualname__
        members = {k: v for k, v in vars(definition).items() if k not in _CLASS_BOOKKEEPING}
        if hasattr(definition, "_fields"):  # a named tuple, whose accessors follow from its fields
            members = {k: v for k, v in members.items() if k not in definition._fields}
        return name, definition.__bases__, members
    code = definition.__code__
    name = definition.__module__, code.co_qualname
    cells = [cell.cell_contents for cell in definition.__closure__ or ()]
    defaults = definition.__defaults__, definition.__kwdefaults__
    return name, code, defaults, cells, list(_globals_read(code, definition.__globals__))


def _describe(value: Any, references: list[Any]) -> str:
    """Return `value` as text, less the definitions in it, which are appended to `references`."""

    def join(*parts: Any) -> str:
        return f"({','.join([_describe(part, references) for part in parts])})"

    kind = type(value)
    if kind is float:
        return struct.pack("d", value).hex()  # its repr would drop a NaN's sign
    if kind in _ATOMS:
        return repr(value)
    if kind in (tuple, list):
        return kind.__name__ + join(*value)
    if kind is dict:
        return "dict" + join(*value.items())
    if kind in (set, frozenset):
        return "set" + join(*sorted(value, key=lambda member: _describe(member, [])))
    if kind is CodeType:
        arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
        steps = [
            f"{action} {_describe(argument, references)}"
            for action, argument in _instructions(value)
        ]
        return f"code{arguments}{value.co_exceptiontable!r}{steps}"
    if isinstance(value, FunctionType | type | ModuleType):
        if _in_library(value):
            return join(getattr(value, "__module__", None), value.__name__)
        references.append(value)
        return "@"
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return "array" + join(value.dtype, value.shape, value.strides, value.tobytes())
    if isinstance(value, ir.Type | ir.Constant):
        return str(value)
    if isinstance(value, numba.types.Type):
        return join(kind, value.key)
    if parts := numba_compat.definition_of(value):
        return join(kind, *parts)
    if isinstance(value, weakref.ref):
        return join(value())
    if isinstance(value, property):
        return join(kind, value.fget, value.fset)
    if hasattr(kind, "__get__") and (inner := _wrapped(value)):
        return join(kind, inner)
    return join(kind, *_pickled_parts(value))


def _wrapped(value: Any) -> Any:
    """Return the function within a static method, class method, cache or cached property."""
    return getattr(value, "__wrapped__", None) or (
        getattr(value, "func", None) if not callable(value) else None
    )


def _pickled_parts(value: Any) -> list[Any]:
    """Return what `pickle` would rebuild `value` from."""
    parts = value.__name__ if isinstance(value, np.ufunc) else value.__reduce_ex__(2)
    if isinstance(parts, str):
        return [getattr(value, "__module__", None), parts]
    return [list(part) if isinstance(part, Iterator) else part for part in parts]


@lru_cache(maxsize=4096)
def _instructions(code: CodeType) -> tuple[tuple[str, Any], ...]:
    """Return each instruction's name and argument. A docstring is the argument of none."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    return tuple(
        (step.opname, code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval)
        for step in steps
    )


def _globals_read(code: CodeType, scope: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the value of each global that `code` reads; of a module, just the attribute."""
    value: Any = None
    for action, argument in [*_instructions(code), ("END", "")]:
        if isinstance(value, ModuleType) and action in ("LOAD_ATTR", "LOAD_METHOD"):
            value = getattr(value, argument, None)
            continue
        if value is not None:
            yield value
        value = None
        if action in ("LOAD_GLOBAL", "LOAD_NAME"):
            value = scope.get(argument)
            yield value is None
        elif action == "IMPORT_NAME":
            value = import_module(argument)
        elif isinstance(argument, CodeType):
            yield from _globals_read(argument, scope)
