"""The op of a user's formula, and the way of Python's numbers through it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from xops import _fusion as fusion
from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.execution import run_as
from xops._core import Input, Op
from xops._ops.elementwise.evaluation import evaluate
from xops._ops.elementwise.planning import NUMBERS, VERSION, Call, plan
from xops._ops.elementwise.surroundings import UNKNOWN, Surroundings
from xops.spec import ArraySpec, DomainError
from xops.spec.dtypes import BOOL, COMPLEX, REAL

_SCALARS = "the numbers that meet an array"
# How it shows that numbers do not fit a plan that was made for their types.
_UNFIT = fusion.Unfusable, ArithmeticError, TypeError, ValueError


def declare(function: Callable[..., Any], operands: list[str]) -> Op[Call]:
    """The op of `function(xp, *operands, **options)`."""
    return _FormulaOp(
        name=getattr(function, "__name__", "elementwise"),
        form="elementwise",
        inputs=dict.fromkeys(operands, Input(BOOL | REAL | COMPLEX, optional=True)),
        plan=partial(plan, function, operands, {}),
        surroundings=Surroundings(function),
        dtype_rule=attrgetter("result.dtype"),
        shape_function=attrgetter("result.shape"),
        run=_run,
        stage=_stage,
    )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class _FormulaOp(Op[Call]):
    """Python's numbers pass by the rules for arrays: they stay on the host, and have no dtype."""

    surroundings: Surroundings

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh: addresses and versions mean nothing to another process."""
        return declare, (self.surroundings.function, [*self.inputs]), {"function": self.function}

    def call(self, arguments: dict[str, Any]) -> Any:
        arguments[VERSION] = self.surroundings.version()
        try:
            return Op.call(self, arguments)
        except fusion.Unfusable:  # the staged call does not fit these numbers
            return run_as(self.name, self._run, arguments)

    def _prepare(
        self, arguments: dict[str, Any], specs: bool
    ) -> tuple[DeviceContext, Any, Call, Any]:
        numbers: list[Any] = []
        types: list[Any] = []
        hidden: dict[str, Any] = {}
        for name in self.inputs:
            if (kind := type(value := arguments[name])) in fusion.NUMBER_TYPES:
                hidden[name] = None
                numbers.append(value)
                types.append(value if kind is bool else kind.__name__)  # for `flag is True`
            else:
                numbers.append(None)
                types.append(None)
        version = self.surroundings.version()
        # One plan serves all numbers of the same types, unless the formula needs their values.
        by_type = version is not UNKNOWN and len(hidden) < len(numbers)
        hidden[VERSION] = version
        hidden[NUMBERS] = types if by_type else numbers
        ctx, arrays, call, spec = super()._prepare(arguments | hidden, specs)
        try:
            arrays[_SCALARS] = call.scalars(numbers)
        except _UNFIT:
            hidden[NUMBERS] = numbers
            ctx, arrays, call, spec = super()._prepare(arguments | hidden, specs)
            arrays[_SCALARS] = call.scalars(numbers)
        if ctx is not HOST:
            _require_fit(ctx, arrays[_SCALARS])
        return ctx, arrays, call, spec


def _require_fit(ctx: DeviceContext, scalars: list[Array]) -> None:
    for one in scalars:
        if (
            one.dtype.kind in "iu"
            and one.astype(held := ctx.canonicalize_dtype(one.dtype.name)) != one
        ):
            raise DomainError(f"a Python number is out of range: {one} does not fit {held}")


def _run(ctx: DeviceContext, call: Call, result: ArraySpec, /, **operands: Array) -> Array:
    scalars = operands.pop(_SCALARS)
    arrays = [one for one in operands.values() if one is not None]
    return evaluate(ctx, call, arrays + scalars, result.dtype)


def _stage(call: Call, result: ArraySpec, /, **operands: Array) -> Callable[..., Array] | None:
    """Numbers reach it as 0-d arrays, of which the signature shows only the type."""
    # On a device that narrows the result, each call's numbers must also be checked against that.
    if call.formula is None or call.numbers is None or result != call.result:
        return None
    is_number = call.numbers

    @np.errstate(all="ignore")
    def converted(*given: Array) -> list[Array]:
        arrays, numbers = [], [*given]
        for position, one in enumerate(given):
            if is_number[position]:
                numbers[position] = one.item()
            else:
                arrays.append(one)
        try:
            return arrays + call.scalars(numbers)
        except _UNFIT:
            raise fusion.Unfusable from None

    fill = fusion.specialize(call.formula, *converted(*operands.values()), dtype=result.dtype)
    return (lambda *given: fill(*converted(*given))) if any(is_number) else fill
