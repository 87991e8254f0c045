"""The order `n`: an int where one holds for the whole array, and otherwise an array."""

import sys
from typing import Any, TypeAlias

import numpy as np

from xops import _fusion as fusion
from xops._backends.device import HOST, Array, DeviceContext, context_of, has_values, to_host
from xops._backends.execution import host_callback
from xops._backends.masked import is_masked
from xops.spec import DomainError
from xops.spec.dtypes import kind_of

Order: TypeAlias = int | Array


def checked(n: Array) -> Order:
    """`n`, if it holds whole numbers of 0 or more."""
    ctx = context_of(n)
    if is_masked(n):
        return np.ma.masked_array(checked(n.filled(0)), n.mask)
    if n.ndim == 0 and has_values(n):
        order = (n if ctx is HOST else to_host(n)).item()
        _require(order >= 0 and order % 1 == 0, order)
        return int(min(order, sys.float_info.max))  # a longdouble beyond that overflows alike
    xp, dtype = ctx.xp, ctx.dtype_name(n.dtype)
    if dtype == "bfloat16":  # which NumPy's `isdtype` refuses
        return checked(xp.astype(n, xp.float32))
    kind = kind_of(dtype)
    if kind == "unsigned" or 0 in n.shape:
        return n
    if kind == "signed" and has_values(n) and xp.min(n) >= 0:
        return n
    allowed = fusion.evaluate(ctx, _ALLOWED, n, dtype="bool")
    if not has_values(allowed) or not xp.all(allowed):
        first = xp.argmin(xp.astype(xp.reshape(allowed, (-1,)), xp.int8))
        host_callback(_require, xp.all(allowed), xp.reshape(n, (-1,))[first])
    return n


_ALLOWED = fusion.Formula(lambda xp, n: (n >= 0) & xp.isfinite(n) & (xp.floor(n) == n))


def _require(allowed: Any, order: Any) -> None:
    if not allowed:
        raise DomainError(f"n holds {order}; an order must be a whole number of 0 or more")


def bound_for(ctx: DeviceContext, n: Order) -> Order:
    """Checked orders in a dtype that a 32-bit device will not round or wrap on their way there."""
    if not isinstance(n, np.ndarray) or ctx.canonicalize_dtype("float64") == "float64":
        return n
    dtype = ctx.canonicalize_dtype("int64")
    if (largest := n.max(initial=0).item()) >= np.iinfo(dtype).max:
        raise DomainError(f"n holds {largest}; an array of orders for {ctx} must fit {dtype}")
    return n.astype(dtype)


def following(n: Order) -> Order:
    """`n + 1`; if no integer of the device holds that, the largest one of the same parity."""
    if isinstance(n, int):
        return n + 1
    ctx = context_of(n)
    xp = ctx.xp
    if kind_of(ctx.dtype_name(n.dtype)) == "float":
        return xp.astype(n, ctx.dtype("float64")) + 1
    after = xp.astype(n, ctx.dtype("int64")) + 1
    return xp.where(after > 0, after, xp.iinfo(after.dtype).max - 1 + (after & 1))


def by_parity(xp: Any, n: Order, even: Array, odd: Array) -> Array:
    """`even` where `n` is, and `odd` elsewhere."""
    if isinstance(n, int):
        return odd if n % 2 else even
    if xp.isdtype(n.dtype, "integral"):
        return xp.where((xp.astype(n, xp.int32) & 1) == 1, odd, even)
    return xp.where(2 * xp.floor(n / 2) != n, odd, even)
