"""Rounding down to another dtype, which makes comparisons exact where no dtype holds both sides."""

from typing import Any

import numpy as np

from xops._backends.device import Array, DeviceContext
from xops.spec.dtypes import FLOAT, TIME


def round_down(ctx: DeviceContext, values: Array, dtype: Any) -> tuple[Array, Array | None]:
    """Return the greatest of `dtype` that is at most each value, and where none is that small.

    NaN stays NaN if `dtype` has it.
    """
    xp, name = ctx.xp, ctx.dtype_name(dtype)
    if ctx.dtype_name(values.dtype) == name:
        return values, None
    if name in TIME:
        return _to_time(values, np.dtype(name))
    if values.dtype == xp.bool:
        return xp.astype(values, dtype), None
    if name == "bool":
        return values >= 1, values < 0
    return (
        (_to_float(ctx, values, dtype), None) if name in FLOAT else _to_integer(ctx, values, dtype)
    )


def _to_float(ctx: DeviceContext, values: Array, dtype: Any) -> Array:
    xp = ctx.xp
    nearest = xp.astype(values, dtype)
    if ctx.dtype_name(values.dtype) in FLOAT:
        is_above = xp.astype(nearest, values.dtype) > values
    else:
        back, too_low = _to_integer(ctx, nearest, values.dtype)
        is_above = ((back > values) & ~too_low) | _exceeds(ctx, nearest, values.dtype)
    return xp.where(is_above, xp.nextafter(nearest, xp.full_like(nearest, -xp.inf)), nearest)


def _to_integer(ctx: DeviceContext, values: Array, dtype: Any) -> tuple[Array, Array]:
    xp, limits = ctx.xp, ctx.xp.iinfo(dtype)
    if ctx.dtype_name(values.dtype) in FLOAT:
        values = xp.floor(_widened(ctx, values))
        too_low, too_high = values < float(limits.min), _exceeds(ctx, values, dtype)
    else:
        own = xp.iinfo(values.dtype)
        too_low = values < max(limits.min, own.min)
        too_high = values > min(limits.max, own.max)
    fitting = xp.where(too_low | too_high | (values != values), xp.zeros_like(values), values)
    greatest = xp.asarray(limits.max, dtype=dtype, device=ctx.device)
    return xp.where(too_high, greatest, xp.astype(fitting, dtype)), too_low


def _exceeds(ctx: DeviceContext, floats: Array, integers: Any) -> Array:
    """Return where whole floats lie above all `integers`. The bound is a power of two, so exact."""
    return _widened(ctx, floats) >= float(ctx.xp.iinfo(integers).max + 1)


def _widened(ctx: DeviceContext, floats: Array) -> Array:
    """Return floats in a dtype whose range holds that of every integer."""
    is_half = ctx.dtype_name(floats.dtype) == "float16"
    return ctx.xp.astype(floats, ctx.xp.float32) if is_half else floats


def _to_time(values: Array, dtype: np.dtype[Any]) -> tuple[Array, Array | None]:
    """Change the unit. To a coarser one NumPy rounds down, but a finer one may overflow."""
    if not np.can_cast(values.dtype, dtype):
        return values.astype(dtype), None
    latest = np.array(np.iinfo(np.int64).max).view(dtype)
    too_high = values > latest.astype(values.dtype)
    # Rounding the very earliest time down would itself overflow.
    too_low = values.astype(np.int64) < -latest.astype(values.dtype).astype(np.int64)
    fitting = np.where((too_low | too_high) & (values == values), np.zeros_like(values), values)
    return np.where(too_high, latest, fitting.astype(dtype)), too_low
