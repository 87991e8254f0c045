"""Guards on the variables that a formula captures: whether its last trace still holds."""

import dis
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from xops._core.op import OPS
from xops._fusion.weak_scalars import NUMBER_TYPES

Reader = Callable[[], Any]

_CONSTANT = {*NUMBER_TYPES, str, type(None), CodeType, np.ufunc}
_PURE = (*NUMBER_TYPES, math, abs, enumerate, len, max, min, pow, range, reversed, round, sum, zip)
_versions = count()

UNKNOWN = object()
"""The version that no cache key can stand for, so that each call is planned and traced anew."""


class CapturedVariables:
    """The variables that a function and its helpers read, and what they held when last seen."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._last = _snapshot(function)

    def version(self) -> object:
        """Return a number that stays the same for as long as those variables do.

        Return `UNKNOWN` if that proves nothing, because one holds a dict, an array, a module or
        any other object that can change within.
        """
        version, variables = self._last
        for read, seen in variables:
            if read() is not seen:
                version, _ = self._last = _snapshot(self.function)
                break
        return version


def _snapshot(function: Callable[..., Any]) -> tuple[object, list[tuple[Reader, Any]]]:
    """Return a new version, and a reader and the present value of each variable that it guards."""
    variables: list[tuple[Reader, Any]] = []
    pending: list[Any] = [function]
    visited = set()
    while pending:
        value = pending.pop()
        if type(value) is tuple:
            pending += value
        elif type(value) is FunctionType and not _is_constant(value):
            if value not in visited:
                visited.add(value)
                captured = [(read, read()) for read in _readers(value)]
                pending += [contents for _, contents in captured]
                variables += captured
        elif not _is_constant(value):
            return UNKNOWN, variables
    return next(_versions), variables


def _is_constant(value: Any) -> bool:
    return (
        type(value) in _CONSTANT
        or isinstance(value, np.number)
        or any(value is pure for pure in (*_PURE, sys.modules["xops"]))
        or any(value is op.function for op in OPS.values())
    )


def _readers(function: Any) -> Iterator[Reader]:
    """Yield a function that reads each thing on which a call of `function` depends."""
    if "op" in vars(function) and "__wrapped__" in vars(function):  # another decorated formula
        yield lambda: function.__wrapped__
        return
    yield partial(getattr, function, "__code__")
    yield partial(getattr, function, "__defaults__")
    yield from (partial(_cell_contents, cell) for cell in function.__closure__ or ())
    for holder in vars(function), function.__kwdefaults__ or {}:
        yield from (partial(holder.get, name) for name in holder)
    for instruction in _instructions(function.__code__):
        # An `except` could hide that a stand-in was asked for its value.
        if instruction.opname in ("IMPORT_NAME", "PUSH_EXC_INFO"):
            yield lambda: UNKNOWN
        elif instruction.opname == "LOAD_GLOBAL":
            builtin = function.__builtins__.get(instruction.argval)
            yield partial(function.__globals__.get, instruction.argval, builtin)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _cell_contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None
