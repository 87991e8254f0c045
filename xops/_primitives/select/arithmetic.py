"""Arithmetic on ranks and selected values, which must give the same bits on every device."""

from collections.abc import Callable

from xops import _fusion as fusion
from xops._backends.device import HOST, Array, DeviceContext, to_host
from xops._core import primitive

TOLERANCE_ULPS = 4
"""A rank this close to a whole or half number is that number: 0.28 * 25 is 7, not a hair more."""

# Adding this part of a float64 to it gives the next one up, in kernels that have no `nextafter`.
_OVER_HALF_AN_ULP = 2.0**-53 + 2.0**-105


def rank_tolerance(rank: Array) -> Array:
    """Return how far rounding errors may have moved a float64 rank."""
    next_up = rank + rank * _OVER_HALF_AN_ULP
    return TOLERANCE_ULPS * (next_up - rank)


def always_fuses(ctx: DeviceContext) -> bool:
    """Return whether even small formulas should run as one kernel on this device.

    On CuPy each call costs more than its work, and flushes subnormal float32 to zero. Other
    libraries have little to gain, and a compiler to wait for.
    """
    return ctx.library == "cupy"


def evaluate(
    ctx: DeviceContext, formula: fusion.Formula, *arrays: Array, dtype: str, fuse: bool = False
) -> Array:
    """Evaluate `formula` by the library's own calls, or if `fuse` as one kernel.

    NumPy arrays may stand beside the device's.
    """
    if fuse or always_fuses(ctx):
        return fusion.evaluate(ctx, formula, *arrays, dtype=dtype)
    result = formula.function(ctx.xp, *map(ctx.to_device, arrays))
    return ctx.xp.astype(result, ctx.dtype(dtype), copy=False)


@primitive(jax=".jax")
def compute_in_float64(ctx: DeviceContext, work: Callable[..., Array], *arrays: Array) -> Array:
    """Return `work(wide_ctx, *arrays)` on a device that lacks float64, and so in 32 bits.

    The arrays are small, such as counts. `wide_ctx` has 64-bit dtypes, and is usually the host.
    """
    return ctx.to_device(work(HOST, *map(to_host, arrays)))


@primitive(jax=".jax")
def keep_between(ctx: DeviceContext, results: Array, low: Array, high: Array) -> Array:
    """Return interpolated `results`, within their neighbors even if subnormals were flushed."""
    return results
