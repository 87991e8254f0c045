"""The op of a user's formula.

An operand may be an array or a Python number, which has no dtype and stays on the host. So each
call goes to a variant of the op, whose inputs are the arrays, and whose options the numbers.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from xops import _fusion as fusion
from xops._backends.device import Array, DeviceContext
from xops._core import Input, Op, dims
from xops._fusion.weak_scalars import NUMBER_TYPES
from xops._ops.elementwise.captured import UNKNOWN, CapturedVariables
from xops._ops.elementwise.planning import VERSION, NeedsValues, Plan, make_plan
from xops.spec import ArraySpec, DomainError
from xops.spec.dtypes import BOOL, COMPLEX, REAL

_OPERAND = Input(BOOL | REAL | COMPLEX, optional=True)


def declare(function: Callable[..., Any], operands: Sequence[str]) -> Op[Plan]:
    """Return the op of `function(xp, *operands, **options)`."""
    return _FormulaOp(**_declaration(function, operands), captured=CapturedVariables(function))


def _declaration(
    function: Callable[..., Any],
    operands: Sequence[str],
    numbers: tuple[str, ...] = (),
    weak: tuple[str, ...] = (),
) -> dict[str, Any]:
    """Return the fields of the variant in which these operands are `numbers`.

    Of those that are `weak`, a plan knows only the type. Any other has a plan for each value.
    """
    return {
        "name": getattr(function, "__name__", "elementwise"),
        "inputs": {name: _OPERAND for name in operands if name not in numbers},
        "dynamic_options": weak,
        "plan": partial(make_plan, function, operands, weak, {}),
        "outputs": attrgetter("result"),
        "specialize": _specialize,
        "check_values": _check_numbers,
        "dims": dims.BROADCAST,
    }


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class _FormulaOp(Op[Plan]):
    """The variant that takes arrays alone, and hands other calls on to theirs."""

    captured: CapturedVariables
    variants: dict[Hashable, Op[Plan]] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """Start a copy afresh, as addresses and versions mean nothing to another process."""
        return declare, (self.captured.function, [*self.inputs]), {"function": self.function}

    def call(self, arguments: dict[str, Any]) -> Any:
        return self._dispatch(Op.call, arguments)

    def infer(self, arguments: dict[str, Any]) -> Any:
        return self._dispatch(Op.infer, arguments)

    def _dispatch(self, method: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        arguments[VERSION] = version = self.captured.version()
        numbers = tuple([name for name in self.inputs if type(arguments[name]) in NUMBER_TYPES])
        if not numbers:
            return method(self, arguments)
        if version is not UNKNOWN and len(numbers) < len(self.inputs):
            # A bool goes by value, as no stand-in passes `flag is True`.
            weak = tuple([name for name in numbers if type(arguments[name]) is not bool])
            try:
                return method(self._variant(numbers, weak), arguments)
            except NeedsValues:
                pass
        return method(self._variant(numbers, ()), arguments)

    def _variant(self, numbers: tuple[str, ...], weak: tuple[str, ...]) -> Op[Plan]:
        if (variant := self.variants.get((numbers, weak))) is None:
            fields = _declaration(self.captured.function, [*self.inputs], numbers, weak)
            variant = self.variants[numbers, weak] = Op(**fields)
        return variant


def _specialize(
    ctx: DeviceContext, plan: Plan, result: ArraySpec, /, **arrays: Array
) -> Callable[..., Array]:
    if plan.formula is None:
        return partial(fusion.evaluate_whole, ctx, plan.function, dtype=result.dtype)
    samples = [np.zeros((), node.dtype) for node in plan.scalars]
    kernel = fusion.specialize(ctx, plan.formula, *arrays.values(), *samples, dtype=result.dtype)
    for position, check in plan.checks:
        kernel = partial(_call_checked, kernel, position, check)
    if not plan.scalars and not plan.tape.argument_count:
        return kernel
    # Where the host works on a view, only the result shows that the device has no 64 bits.
    is_narrow = result.dtype != plan.result.dtype or ctx.canonicalize_dtype("int64") != "int64"
    return partial(_call_with_numbers, kernel, plan, len(arrays), is_narrow)


def _call_checked(
    kernel: Callable[..., Array], position: int, check: Callable[[Array], Array], *arrays: Array
) -> Array:
    return kernel(*arrays[:position], check(arrays[position]), *arrays[position + 1 :])


def _call_with_numbers(
    kernel: Callable[..., Array], plan: Plan, array_count: int, is_narrow: bool, *operands: Any
) -> Array:
    scalars = plan.scalar_values(operands[array_count:])
    if is_narrow:
        _require_32_bits(scalars)
    return kernel(*operands[:array_count], *scalars)


def _check_numbers(plan: Plan, result: ArraySpec, /, **arguments: Any) -> ArraySpec:
    scalars = plan.scalar_values([x for x in arguments.values() if type(x) in NUMBER_TYPES])
    if result.dtype != plan.result.dtype:
        _require_32_bits(scalars)
    return result


def _require_32_bits(scalars: list[Array]) -> None:
    for scalar in scalars:
        narrow = scalar.dtype.name.replace("64", "32")
        if scalar.dtype.kind in "iu" and scalar.astype(narrow) != scalar:
            raise DomainError(f"a Python number is out of range: {scalar} does not fit {narrow}")
