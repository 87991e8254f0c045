"""Running a user's formula: from its record where that gives a kernel, or else as it is."""

from collections.abc import Callable
from functools import partial
from typing import Any

from xops import _fusion as fusion
from xops._backends.device import HOST, Array, DeviceContext
from xops._core import primitive
from xops._ops.elementwise.planning import Call

FIRST = fusion.Formula(lambda xp, found, *arrays: found)
"""Gives what plain calls found the shape, dtype and mask that every result has."""


@primitive(dask=".on_dask", torch=".on_torch")
def evaluate(ctx: DeviceContext, call: Call, arrays: list[Array], dtype: str) -> Array:
    if call.formula and ctx.library in ("numpy", "cupy"):
        return fusion.evaluate(ctx, call.formula, *arrays, dtype=dtype)
    function = partial(fusion.in_library, call.program, ctx) if call.program else call.function
    return plainly(function, dtype, ctx, *arrays)


def plainly(function: Callable[..., Any], dtype: str, ctx: DeviceContext, *arrays: Array) -> Array:
    """`function` of the whole arrays, as nothing shows that it would do on pieces of them."""
    if ctx is not HOST:
        return fusion.call_plainly(ctx, function, dtype, *map(ctx.to_device, arrays))
    found = ctx.xp.asanyarray(function(ctx.xp, *arrays))
    return fusion.evaluate(ctx, FIRST, found, *arrays, dtype=dtype)
