"""The op of a user's formula, and the way of Python's numbers through it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

from xops import _fusion as fusion
from xops._backends.device import HOST, Array, DeviceContext
from xops._core import Input, Op, dims
from xops._ops.elementwise.evaluation import evaluate
from xops._ops.elementwise.planning import NUMBERS, VERSION, Call, plan
from xops._ops.elementwise.surroundings import UNKNOWN, Surroundings
from xops.spec import ArraySpec, DomainError
from xops.spec.dtypes import BOOL, COMPLEX, REAL

_VALUES = "for each operand, None or a Python number"
# How it shows that numbers do not fit a plan that was made for their types.
_UNFIT = fusion.Unfusable, ArithmeticError, TypeError, ValueError


def declare(function: Callable[..., Any], operands: list[str]) -> Op[Call]:
    """The op of `function(xp, *operands, **options)`."""
    return _FormulaOp(
        name=getattr(function, "__name__", "elementwise"),
        inputs=dict.fromkeys(operands, Input(BOOL | REAL | COMPLEX, optional=True)),
        plan=partial(_plan, function, operands, {}),
        surroundings=Surroundings(function),
        outputs=attrgetter("result"),
        specialize=_specialize,
        dims=dims.BROADCAST,
        dynamic_options=(_VALUES,),
        check_values=_check_numbers,
    )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class _FormulaOp(Op[Call]):
    """Python's numbers pass by the rules for arrays: they stay on the host, and have no dtype."""

    surroundings: Surroundings

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh: addresses and versions mean nothing to another process."""
        return declare, (self.surroundings.function, [*self.inputs]), {"function": self.function}

    def call(self, arguments: dict[str, Any]) -> Any:
        return self._with_numbers(super().call, arguments)

    def infer(self, arguments: dict[str, Any]) -> Any:
        return self._with_numbers(super().infer, arguments)

    def _with_numbers(self, run: Callable[[dict[str, Any]], Any], arguments: dict[str, Any]) -> Any:
        if _VALUES in arguments:  # a wrapper's call on the bare arrays
            return run(arguments)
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
        arguments = arguments | hidden | {VERSION: version, _VALUES: numbers}
        if by_type:
            with suppress(_Unfit):
                return run(arguments | {NUMBERS: types})
        try:
            return run(arguments | {NUMBERS: numbers})
        except _Unfit as error:
            raise error.args[0] from None


class _Unfit(Exception):
    """The numbers of a call do not fit its plan."""


def _plan(*args: Any, **arguments: Any) -> Call:
    del arguments[_VALUES]
    return plan(*args, **arguments)


def _scalars(call: Call, numbers: list[Any]) -> list[Array]:
    try:
        return call.scalars(numbers)
    except _UNFIT as error:
        raise _Unfit(error) from None


def _check_numbers(call: Call, result: ArraySpec, /, **arguments: Any) -> ArraySpec:
    _scalars(call, arguments[_VALUES])
    return result


def _require_fit(canonicalize: Callable[[str], str], scalars: list[Array]) -> None:
    for one in scalars:
        if one.dtype.kind in "iu" and one.astype(held := canonicalize(one.dtype.name)) != one:
            raise DomainError(f"a Python number is out of range: {one} does not fit {held}")


def _specialize(
    ctx: DeviceContext, call: Call, result: ArraySpec, /, **operands: Array
) -> Callable[..., Array]:
    specialized: list[Callable[..., Array]] = []

    def run(*given: Any) -> Array:
        scalars = _scalars(call, given[-1])
        arrays = [array for array in given[:-1] if array is not None] + scalars
        if ctx is not HOST:
            _require_fit(ctx.canonicalize_dtype, scalars)
        elif result != call.result:  # a view of an array whose device has only 32 bits
            _require_fit(lambda dtype: dtype.replace("64", "32"), scalars)
        if ctx is not HOST or call.formula is None:
            return evaluate(ctx, call, arrays, result.dtype)
        if not specialized:
            specialized.append(fusion.specialize(call.formula, *arrays, dtype=result.dtype))
        return specialized[0](*arrays)

    return run
