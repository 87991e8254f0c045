"""Polygamma's order `n`: which are valid, and the arithmetic on them."""

import sys
from typing import Any, TypeAlias

import numpy as np

from xops import _fusion as fusion
from xops._backends.device import HOST, Array, DeviceContext, context_of, has_values, to_host
from xops._backends.execution import host_callback
from xops._backends.masked import is_masked
from xops._ops.special.constants import HIGH_ORDER
from xops._primitives.tap.portable import Block, tap
from xops.spec import DomainError
from xops.spec.dtypes import kind_of

Order: TypeAlias = int | Array
"""An int where one order holds for the whole array, and otherwise an array."""

_IS_VALID = fusion.Formula(lambda xp, n: (n >= 0) & xp.isfinite(n) & (xp.floor(n) == n))
_AS_BYTE = fusion.Formula(
    lambda xp, n: xp.where(_IS_VALID.function(xp, n) & (n < HIGH_ORDER), n, HIGH_ORDER)
)


def single_order(n: Array) -> float | None:
    """Return the number in `n`, if it has no axis and no mask, and can be read now."""
    if n.ndim:
        return None
    if type(n) is np.ndarray:
        return n.item()
    return to_host(n).item() if has_values(n) and not is_masked(n) else None


def compact(n: Array) -> tuple[Array, int] | None:
    """Return a NumPy array of valid, low orders as bytes, and a power of two above them all."""
    if type(n) is not np.ndarray:
        return None
    narrow = fusion.evaluate(HOST, _AS_BYTE, n, dtype="uint8")
    highest = int(narrow.max(initial=3))  # fewer than two bits would not repay another kernel
    return (narrow, 2 ** highest.bit_length()) if highest < HIGH_ORDER else None


def as_int(order: float) -> int:
    """Return a valid order as an int. A longdouble beyond float64 overflows as its largest does."""
    return int(min(order, sys.float_info.max))


def validate(n: Array) -> Array:
    """Return `n`, and raise as soon as it is seen to hold other than whole numbers of 0 or more."""
    ctx = context_of(n)
    if ctx.dtype_name(n.dtype) == "bfloat16":  # which NumPy's `isdtype` refuses
        n = ctx.xp.astype(n, ctx.xp.float32)
    return tap(ctx, n, _check)


def _check(ctx: DeviceContext, n: Array, block: Block | None) -> None:
    n = n.filled(0) if is_masked(n) else n
    if 0 in n.shape:
        return
    if n.ndim == 0 and has_values(n):  # one number is not worth a kernel
        order = to_host(n)[()]
        _require(_IS_VALID.function(np, order), order)
        return
    xp, is_valid = ctx.xp, fusion.evaluate(ctx, _IS_VALID, n, dtype="bool")
    all_valid = xp.all(is_valid)
    if not (has_values(all_valid) and all_valid):
        # Reductions work on a sharded array too. An invalid order is NaN, negative or above zero.
        invalid = xp.where(is_valid, xp.zeros_like(n), n)
        least, greatest = xp.min(invalid), xp.max(invalid)
        host_callback(_require, all_valid, xp.where(least < 0, least, greatest))


def _require(is_valid: Any, order: Any) -> None:
    if not is_valid:
        raise DomainError(f"n holds {order}; an order must be a whole number of 0 or more")


def fit_device(ctx: DeviceContext, n: Array) -> Array:
    """Return valid orders in a dtype that a 32-bit device will not round or wrap on their way."""
    if ctx.has_float64 or context_of(n) is not HOST:
        return n
    dtype = ctx.canonicalize_dtype("int64")
    if (largest := n.max(initial=0).item()) > np.iinfo(dtype).max:
        raise DomainError(f"n holds {largest}; an array of orders for {ctx} must fit {dtype}")
    return n.astype(dtype)


def next_order(n: Array) -> Array:
    """Return `n + 1`; if no integer of the device holds that, the largest of the same parity."""
    ctx = context_of(n)
    xp = ctx.xp
    if kind_of(ctx.dtype_name(n.dtype)) == "float":
        return xp.astype(n, ctx.dtype("float64")) + 1
    wrapped = xp.astype(n, ctx.dtype("int64")) + 1
    largest_even = xp.iinfo(wrapped.dtype).max - 1
    return xp.where(wrapped > 0, wrapped, largest_even + (wrapped & 1))


def by_parity(xp: Any, n: Order, even: Array, odd: Array) -> Array:
    """Return `even` where `n` is even, and `odd` elsewhere."""
    if isinstance(n, int):
        return odd if n % 2 else even
    if xp.isdtype(n.dtype, "integral"):
        return xp.where((xp.astype(n, xp.int32) & 1) == 1, odd, even)
    return xp.where(2 * xp.floor(n / 2) != n, odd, even)
