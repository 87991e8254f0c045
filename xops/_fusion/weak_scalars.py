"""Stand-ins for Python numbers during a trace, so that one graph serves all their values."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from xops._fusion.formula import tracing_namespace
from xops._fusion.ir import Unfusable

NUMBER_TYPES = bool, int, float, complex


class Tape:
    """The arithmetic that a formula does among its numbers, which Python repeats at each call."""

    def __init__(self, argument_count: int) -> None:
        self.argument_count = argument_count
        self.entries: list[tuple[Callable[..., Any], tuple[Any, ...], type]] = []

    def record(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Append `function(*inputs)` and return its stand-in; leave a tracer to its own method."""
        if tracing_namespace(*inputs):
            return NotImplemented
        result = function(*map(sample_of, inputs))
        # Python's bools are left out, as no stand-in can pass `is True`.
        if type(result) is bool or not isinstance(result, (*NUMBER_TYPES, np.number, np.bool)):
            raise Unfusable
        self.entries.append((function, inputs, type(result)))
        return WeakScalar(self, self.argument_count + len(self.entries) - 1, type(result))

    def replay(self, arguments: Sequence[Any]) -> list[Any]:
        """Return the value of each `WeakScalar`, by its position."""
        values = list(arguments)
        for function, inputs, kind in self.entries:
            result = function(*[values[x.position] if type(x) is WeakScalar else x for x in inputs])
            if type(result) is not kind:  # as for 2 ** -1
                raise Unfusable
            values.append(result)
        return values


class WeakScalar:
    """A number of which only the type is known. Whatever needs its value raises `Unfusable`."""

    def __init__(self, tape: Tape, position: int, kind: type) -> None:
        self.tape, self.position, self.kind = tape, position, kind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for the number's type in `isinstance` and `case int():`."""
        return self.kind

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if (method != "__call__" or options) and not tracing_namespace(*inputs):
            raise Unfusable
        return self.tape.record(ufunc, *inputs)

    def _need_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unfusable

    __array__ = __bool__ = __format__ = __hash__ = __repr__ = _need_value


def sample_of(value: Any) -> Any:
    """Return a number of a `WeakScalar`'s type, and anything else as it is."""
    return value.kind(1) if isinstance(value, WeakScalar) else value


def _define_operator(name: str, reflected: bool = False) -> None:
    function = getattr(operator, f"__{name}__")

    def method(self: WeakScalar, *other: Any) -> Any:
        return self.tape.record(function, *((*other, self) if reflected else (self, *other)))

    setattr(WeakScalar, f"__r{name}__" if reflected else f"__{name}__", method)


for _name in "abs", "neg", "pos", "invert", "eq", "ne", "lt", "le", "gt", "ge":
    _define_operator(_name)
for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    _define_operator(_name)
    _define_operator(_name, reflected=True)
