"""The namespace that records a formula. Dtypes follow NumPy, whose ufuncs are asked for them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xops._fusion.numbers import Number, sample
from xops._fusion.program import Dtype, Program, Step, Unfusable
from xops._fusion.symbols import OVERWRITES, Symbol
from xops.spec import DTypeError, XopsError

_SCALARS = bool | int | float | complex | np.generic | np.ndarray
_AS_IN_NUMPY = {"e", "inf", "nan", "pi", "finfo", "iinfo", "isdtype", "__array_api_version__"}
_POWERS: dict[float, Callable[[Any, Symbol], Symbol]] = {
    2: lambda xp, x: x * x,
    3: lambda xp, x: x * x * x,
    4: lambda xp, x: xp.square(x * x),
}
_FLOAT_POWERS = {**_POWERS, 0.5: lambda xp, x: xp.sqrt(x), -1: lambda xp, x: 1 / x}


def record(
    function: Callable[..., Any], dtypes: Sequence[Dtype], result: Dtype | None = None
) -> Program:
    """What `function(xp, *arrays)` does to arrays of these dtypes, cast to `result` if given."""
    xp = Recorder()
    operands = [xp.step("operand", dtype, detail=position) for position, dtype in enumerate(dtypes)]
    try:
        found = xp.asarray(function(xp, *operands), dtype=result)
    except (XopsError, Unfusable):
        raise
    except Exception as error:  # if the formula is at fault, plain calls will say so too
        raise Unfusable from error
    return Program.pruned(xp.steps, found.number)


class Recorder:
    """The elementwise part of the array API, which notes each call as a `Step`."""

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name)
        if isinstance(found, np.ufunc):
            return partial(self.call, found)
        if name in _AS_IN_NUMPY or (isinstance(found, type) and issubclass(found, np.generic)):
            return found
        raise Unfusable

    def step(self, action: str, dtype: Dtype, *inputs: Symbol, detail: Any = None) -> Symbol:
        if any(one.recorder is not self for one in inputs):  # kept from an earlier call
            raise Unfusable
        self.steps.append(Step(action, dtype, tuple(one.number for one in inputs), detail))
        return Symbol(self, len(self.steps) - 1, dtype)

    def call(self, ufunc: np.ufunc, *inputs: Any) -> Any:
        if not any(isinstance(one, Symbol) for one in inputs):  # Python may branch on the result
            return ufunc(*inputs)
        if ufunc.nout != 1 or ufunc.signature is not None:
            raise Unfusable
        *taken, given = ufunc.resolve_dtypes((*map(_promoted_as, inputs), None))
        if ufunc is np.divide and given.kind == "f" and type(inputs[0]) is int and inputs[0] == 1:
            return self.reciprocal(self.asarray(inputs[1], dtype=given))
        if ufunc is np.power and isinstance(inputs[1], Number):
            inputs = inputs[0], inputs[1].tape.note(_without_shortcut, inputs[1])
        elif ufunc is np.power and isinstance(inputs[1], int | float):
            shortcut = (_FLOAT_POWERS if given.kind == "f" else _POWERS).get(inputs[1])
            if shortcut:
                return shortcut(self, self.asarray(inputs[0], dtype=given))
        inputs = tuple(np.asarray(one) if type(one) in (list, tuple) else one for one in inputs)
        try:
            cast = [self.asarray(one, dtype=to) for one, to in zip(inputs, taken, strict=True)]
        except OverflowError:  # NumPy only compares with such an int, and all elements fare alike
            return self.asarray(
                ufunc(*(one.dtype.type(0) if isinstance(one, Symbol) else one for one in inputs))
            )
        own = getattr(np, ufunc.__name__, None) is ufunc and len(set(taken)) == 1
        if own:
            return self.step(ufunc.__name__, given, *cast)
        return self.step("foreign", given, *cast, detail=ufunc)

    def overwrite(self, target: Symbol, value: Symbol) -> None:
        if self.steps[target.number].action == "operand":
            raise DTypeError(OVERWRITES)
        target.number = self.asarray(value, dtype=target.dtype).number

    def patch(self, condition: Symbol, costly: Callable[[], Symbol], otherwise: Symbol) -> Symbol:
        opened = self.step("open", otherwise.dtype, condition, otherwise)
        value = self.asarray(costly(), dtype=opened.dtype)
        self.step("close", opened.dtype, opened, condition, value)
        return opened

    def asarray(self, x: Any, /, *, dtype: Any = None, device: Any = None) -> Symbol:
        if isinstance(x, Symbol):
            same = dtype is None or x.dtype == dtype
            return x if same else self.step("astype", np.dtype(dtype), x)
        if isinstance(x, Number):
            return self.step("number", np.asarray(sample(x), dtype).dtype, detail=x)
        if isinstance(x, np.ndarray) and x.ndim:
            raise DTypeError("the formula uses an array from outside; pass it as an argument")
        if not isinstance(x, _SCALARS):
            raise Unfusable
        constant = np.asarray(x, dtype)[()]
        return self.step("constant", constant.dtype, detail=constant)

    def astype(self, x: Symbol, dtype: Any, /, *, copy: bool = True) -> Symbol:
        return self.step("astype", np.dtype(dtype), x) if copy else self.asarray(x, dtype=dtype)

    def result_type(self, *items: Any) -> Dtype:
        return np.result_type(*(x.dtype if isinstance(x, Symbol) else sample(x) for x in items))

    def where(self, condition: Any, x: Any, y: Any, /) -> Symbol:
        dtype = self.result_type(x, y)
        choices = self.asarray(x, dtype=dtype), self.asarray(y, dtype=dtype)
        return self.step("where", dtype, self.asarray(condition, dtype=bool), *choices)

    def clip(self, x: Symbol, /, min: Any = None, max: Any = None) -> Symbol:
        x = self.positive(x) if min is None else self.maximum(x, min)
        return x if max is None else self.minimum(x, max)

    def round(self, x: Symbol, /) -> Symbol:
        return self.positive(x) if x.dtype.kind in "iu" else self.rint(x)

    def real(self, x: Symbol, /) -> Symbol:
        return self.step("real", np.empty(0, x.dtype).real.dtype, x) if x.dtype.kind == "c" else x

    def imag(self, x: Symbol, /) -> Symbol:
        if x.dtype.kind == "c":
            return self.step("imag", np.empty(0, x.dtype).imag.dtype, x)
        return self.zeros_like(x)

    def full_like(self, x: Symbol, /, fill_value: Any, *, dtype: Any = None) -> Symbol:
        return self.asarray(fill_value, dtype=x.dtype if dtype is None else dtype)

    def zeros_like(self, x: Symbol, /, *, dtype: Any = None) -> Symbol:
        return self.full_like(x, 0, dtype=dtype)

    def ones_like(self, x: Symbol, /, *, dtype: Any = None) -> Symbol:
        return self.full_like(x, 1, dtype=dtype)


def _without_shortcut(exponent: Any) -> Any:
    """NumPy, too, takes `x**0.5` for a square root, which differs from a power at -inf and -0."""
    if exponent in _FLOAT_POWERS:
        raise Unfusable
    return exponent


def _promoted_as(value: Any) -> Any:
    """Python's numbers stand for themselves, so that they take the dtype of the other input."""
    value = sample(value)
    if type(value) in (int, float, complex):
        return type(value)
    return value.dtype if isinstance(value, Symbol) else np.asarray(value).dtype
