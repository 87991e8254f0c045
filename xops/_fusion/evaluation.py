"""Running a formula wherever its arrays live."""

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext
from xops._fusion import on_host
from xops._fusion.formula import Formula
from xops._fusion.program import Operands, Program


def evaluate(ctx: DeviceContext, formula: Formula, *arrays: Array, dtype: str) -> Array:
    """`formula` of eager arrays that broadcast together, as a new array of `dtype`.

    NumPy arrays may stand beside a device's. An element that any array masks is masked.
    """
    if ctx is HOST:
        return on_host.evaluate(formula, [*map(np.asanyarray, arrays)], dtype)
    if ctx.library == "cupy" and (kernel := formula.kernel(_cuda_kernel, arrays, dtype)):
        return kernel(ctx, arrays, dtype)
    if ctx.library == "jax":
        return _jitted(ctx, formula, dtype)(*map(ctx.to_device, arrays))
    return call_plainly(ctx, formula.function, dtype, *map(ctx.to_device, arrays))


def _cuda_kernel(
    program: Program, operands: Operands, relaxed: bool, stored: Any
) -> Callable[..., Array]:
    from xops._fusion.on_gpu import Kernel

    return Kernel(program, operands, relaxed)


@lru_cache(maxsize=256)
def _jitted(ctx: DeviceContext, formula: Formula, dtype: str) -> Callable[..., Array]:
    """JAX would otherwise compile each step apart, for every new shape."""
    return sys.modules["jax"].jit(partial(call_plainly, ctx, formula.function, dtype))


def call_plainly(
    ctx: DeviceContext, function: Callable[..., Array], dtype: str, *arrays: Array
) -> Array:
    """`function` by the library's own calls, with the dtype and shape that a kernel would give."""
    xp, found = ctx.xp, function(ctx.xp, *arrays)
    if isinstance(found, int | float | complex):
        found = ctx.to_device(np.asarray(found))
    whole = xp.broadcast_arrays(found, *arrays)[0]
    shared = found.shape != whole.shape or any(found is one for one in arrays)
    return xp.astype(whole if shared else found, ctx.dtype(dtype), copy=shared)
