"""What the declarations of all special functions share."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xops import _fusion as fusion
from xops._backends.device import Array, DeviceContext
from xops._core import Input, Op, dims
from xops._core.gradients import Derivative
from xops._core.op import Arguments
from xops.spec import ArraySpec
from xops.spec.dtypes import REAL, floating
from xops.spec.shapes import broadcast

# An option that a call adds: the inputs that are Python numbers, and so have no dtype to promote.
_WEAK = "weak"


def declare(
    name: str, formula: Callable[..., Array], derivatives: Mapping[str, Derivative]
) -> "SpecialOp":
    """Declare a function of real arrays that broadcast, given its derivative for each of them.

    `formula(xp, *arrays)` gets them all in the `working_dtype` of the result.
    """

    def specialize(
        ctx: DeviceContext, plan: ArraySpec, result: ArraySpec, **arrays: Array
    ) -> Callable[..., Array]:
        fused = _in_dtype(formula, result.dtype)
        return fusion.specialize(ctx, fused, *arrays.values(), dtype=result.dtype)

    return SpecialOp(
        name=name,
        inputs=dict.fromkeys(derivatives, Input(REAL)),
        plan=_plan,
        outputs=lambda plan: plan,
        dims=dims.BROADCAST,
        specialize=specialize,
        derivatives=derivatives,
        formula_for=lambda dtype, *arguments: (_in_dtype(formula, dtype), None),
    )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SpecialOp(Op[ArraySpec]):
    """An op that a user's formula may call, and whose steps then join that formula's kernel."""

    formula_for: Callable[..., tuple[fusion.Formula, Callable[[Array], Array] | None]]
    """Takes the result's dtype and the arguments. Gives the formula of the tracers among them, and
    the check that the first one's values need, if any."""

    def call(self, arguments: Arguments) -> Any:
        if xp := fusion.tracing_namespace(*arguments.values()):
            return self._trace(xp, arguments)
        return Op.call(self, self._mark_weak(arguments))

    def infer(self, arguments: Arguments) -> Any:
        return Op.infer(self, self._mark_weak(arguments))

    def _mark_weak(self, arguments: Arguments) -> Arguments:
        if len(self.derivatives) > 1 and _WEAK not in arguments:
            weak = tuple([name for name in self.inputs if type(arguments[name]) in (int, float)])
            return arguments | {_WEAK: weak}
        return arguments

    def _trace(self, xp: Any, arguments: Arguments) -> Array:
        dtype = self.infer({name: xp.spec_of(value) for name, value in arguments.items()}).dtype
        # A number beside a tracer becomes one too, so that one kernel serves all its values.
        operands = [
            xp.asarray(value, dtype=working_dtype(dtype)) if name in self.derivatives else value
            for name, value in arguments.items()
        ]
        formula, check = self.formula_for(dtype, *operands)
        call = fusion.ForeignCall(self.function, tuple(operands), formula=formula, check=check)
        return xp.call_op(call, dtype)


def _plan(weak: tuple[str, ...] = (), **specs: ArraySpec) -> ArraySpec:
    dtypes = {floating(spec.dtype) for name, spec in specs.items() if name not in weak}
    if len(dtypes) != 1:
        dtypes = {np.result_type(*map(working_dtype, dtypes or ["float64"])).name}
    return ArraySpec(broadcast({name: spec.shape for name, spec in specs.items()}), dtypes.pop())


def working_dtype(dtype: str) -> str:
    """Return the dtype in which a result of `dtype` is computed."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def _in_dtype(formula: Callable[..., Array], dtype: str) -> fusion.Formula:
    return cached_formula(_call_in_dtype, formula, working_dtype(dtype))


def _call_in_dtype(formula: Callable[..., Array], dtype: str, xp: Any, *arrays: Array) -> Array:
    return formula(xp, *(xp.astype(array, getattr(xp, dtype), copy=False) for array in arrays))


def cached_formula(function: Callable[..., Array], *constants: Hashable) -> fusion.Formula:
    """Return the formula `function(*constants, xp, *arrays)`, with fast math."""
    return fusion.shared_formula(function, True, *constants)
