"""What stands for a Python number while a formula is recorded, so that one record serves many."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from xops._fusion.program import Unfusable
from xops._fusion.symbols import Symbol

NUMBER_TYPES = bool, int, float, complex


class Tape:
    """The arithmetic that a formula does among its numbers, which Python repeats at each call."""

    def __init__(self, arguments: int) -> None:
        self.arguments = arguments
        self.lines: list[tuple[Callable[..., Any], tuple[Any, ...], type]] = []

    def note(self, function: Callable[..., Any], *inputs: Any) -> Any:
        if any(isinstance(one, Symbol) for one in inputs):
            return NotImplemented
        found = function(*map(sample, inputs))
        # Python's bools are left out, as no stand-in can pass `is True`.
        if type(found) is bool or not isinstance(found, (*NUMBER_TYPES, np.number, np.bool)):
            raise Unfusable
        self.lines.append((function, inputs, type(found)))
        return Number(self, self.arguments + len(self.lines) - 1, type(found))

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """The value of each `Number`, by its position."""
        values = list(arguments)
        for function, inputs, kind in self.lines:
            found = function(*[values[x.position] if type(x) is Number else x for x in inputs])
            if type(found) is not kind:  # as for 2 ** -1
                raise Unfusable
            values.append(found)
        return values


class Number:
    """A number whose type is known. Whatever would need its value fails."""

    def __init__(self, tape: Tape, position: int, kind: type) -> None:
        self.tape, self.position, self.kind = tape, position, kind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `case int():`."""
        return self.kind

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(one, Symbol) for one in inputs):
            return NotImplemented
        if method != "__call__" or options:
            raise Unfusable
        return self.tape.note(ufunc, *inputs)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unfusable

    __array__ = __bool__ = __format__ = __hash__ = __repr__ = _refuse


def sample(value: Any) -> Any:
    """For a `Number`, a number of its type. Anything else is its own sample."""
    return value.kind(1) if isinstance(value, Number) else value


def _define(name: str, reflected: bool = False) -> None:
    function = getattr(operator, f"__{name}__")

    def method(self: Number, *other: Any) -> Any:
        return self.tape.note(function, *((*other, self) if reflected else (self, *other)))

    setattr(Number, f"__r{name}__" if reflected else f"__{name}__", method)


for _name in "abs", "neg", "pos", "invert", "eq", "ne", "lt", "le", "gt", "ge":
    _define(_name)
for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    _define(_name)
    _define(_name, reflected=True)
