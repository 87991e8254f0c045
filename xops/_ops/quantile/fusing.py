"""Where the family's formulas run as one kernel."""

from xops import _fusion as fusion
from xops._backends.device import Array, DeviceContext


def fuses(ctx: DeviceContext) -> bool:
    """On CuPy each call costs more than its work, and flushes subnormal float32 to zero.

    Other libraries have little to gain, and a compiler to wait for.
    """
    return ctx.library == "cupy"


def evaluate(
    ctx: DeviceContext, formula: fusion.Formula, *arrays: Array, dtype: str, compiled: bool = False
) -> Array:
    """`formula` of arrays in `ctx`, or of NumPy arrays. The host uses Numba if `compiled`."""
    if compiled or fuses(ctx):
        return fusion.evaluate(ctx, formula, *arrays, dtype=dtype)
    found = formula.function(ctx.xp, *map(ctx.to_device, arrays))
    return ctx.xp.astype(found, ctx.dtype(dtype), copy=False)
