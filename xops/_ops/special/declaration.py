"""What the declarations of all special functions share."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from xops import _fusion as fusion
from xops._backends.device import Array, DeviceContext
from xops._core import Input, Op, dims
from xops._core.gradients import Derivative
from xops.spec import ArraySpec
from xops.spec.dtypes import REAL, floating
from xops.spec.shapes import broadcast


def declare(
    name: str, formula: Callable[..., Array], derivatives: Mapping[str, Derivative]
) -> Op[ArraySpec]:
    """Declare a function of real arrays that broadcast, given its derivative for each of them.

    `formula(xp, *arrays)` gets them all in the `working_dtype` of the result.
    """

    def specialize(
        ctx: DeviceContext, plan: ArraySpec, result: ArraySpec, **arrays: Array
    ) -> Callable[..., Array]:
        fused = cached_formula(_call_in_dtype, formula, working_dtype(result.dtype))
        return fusion.specialize(ctx, fused, *arrays.values(), dtype=result.dtype)

    return Op(
        name=name,
        inputs=dict.fromkeys(derivatives, Input(REAL)),
        plan=_plan,
        outputs=lambda plan: plan,
        dims=dims.BROADCAST,
        specialize=specialize,
        derivatives=derivatives,
    )


def _plan(**specs: ArraySpec) -> ArraySpec:
    dtypes = {floating(spec.dtype) for spec in specs.values()}
    dtype = dtypes.pop() if len(dtypes) == 1 else np.result_type(*map(working_dtype, dtypes)).name
    return ArraySpec(broadcast({name: spec.shape for name, spec in specs.items()}), dtype)


def working_dtype(dtype: str) -> str:
    """Return the dtype in which a result of `dtype` is computed."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def _call_in_dtype(formula: Callable[..., Array], dtype: str, xp: Any, *arrays: Array) -> Array:
    return formula(xp, *(xp.astype(array, getattr(xp, dtype), copy=False) for array in arrays))


class _CachedFormula(fusion.Formula):
    """A formula that is unpickled through the cache, so that a worker compiles it only once."""

    def __init__(self, function: Callable[..., Array], *constants: Hashable) -> None:
        super().__init__(partial(function, *constants), fastmath=True)
        self.key = function, *constants

    def __reduce__(self) -> tuple[Any, ...]:
        return cached_formula, self.key


@lru_cache(maxsize=256)
def cached_formula(function: Callable[..., Array], *constants: Hashable) -> fusion.Formula:
    """Return the formula `function(*constants, xp, *arrays)`, with what it has compiled so far."""
    return _CachedFormula(function, *constants)


def call(op: Op[ArraySpec], arguments: dict[str, Any]) -> Any:
    """Run a special function, or add it to the user's formula that is being traced."""
    if xp := fusion.tracing_namespace(*arguments.values()):
        return xp.call_foreign(op.function, *arguments.values())
    return op.call(arguments)
