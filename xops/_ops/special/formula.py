"""Polygamma on the whole real line, for any order: which expansion serves where."""

from collections.abc import Callable
from math import inf, nan
from typing import Any

from xops._backends.device import Array
from xops._fusion import apply_where
from xops._ops.special import high_orders, low_orders
from xops._ops.special.constants import HIGH_ORDER
from xops._ops.special.orders import Order, by_parity

Expansion = Callable[[Any, Array, Order], Array]


def polygamma(xp: Any, x: Array, n: Order, *, working: str, widest: str) -> Array:
    """The formula. High orders magnify every rounding, so they use the `widest` float there is."""
    x = xp.astype(x, getattr(xp, working), copy=False)
    wide = xp.result_type(x.dtype, getattr(xp, widest))
    negative = xp.signbit(x)

    def by_order(low: Expansion, high: Expansion, at: Callable[[Array], Array]) -> Array:
        """An expansion at a function of `x`, in the version that suits each order."""

        def widely() -> Array:
            return xp.astype(high(xp, at(xp.astype(x, wide, copy=False)), n), x.dtype, copy=False)

        if isinstance(n, int):
            return low(xp, at(x), n) if n < HIGH_ORDER else widely()
        order = xp.astype(n, x.dtype)
        is_high = order >= HIGH_ORDER
        capped = xp.astype(xp.where(is_high, HIGH_ORDER - 1.0, order), xp.int32)
        return apply_where(xp, is_high, widely, low(xp, at(x), capped))

    mirrored = by_order(_low_positive, high_orders.positive, lambda x: xp.where(negative, 1 - x, x))

    def reflected() -> Array:
        """DLMF 5.15.6. Subtracting the nearest integer is exact, however large `x` is."""
        periodic = by_order(low_orders.periodic, high_orders.periodic, lambda x: x - xp.round(x))
        value = periodic + by_parity(xp, n, even=mirrored, odd=-mirrored)
        value = xp.where(xp.isinf(periodic), periodic, value)
        pole = by_parity(xp, n, even=xp.full_like(x, nan), odd=xp.full_like(x, inf))
        return xp.where(x == 0, inf, xp.where(x - xp.round(x) == 0, pole, value))

    return apply_where(xp, negative, reflected, mirrored)


def _low_positive(xp: Any, x: Array, n: Order) -> Array:
    if not isinstance(n, int):
        return apply_where(
            xp, n == 0, lambda: low_orders.digamma(xp, x), low_orders.positive(xp, x, n)
        )
    if n > 1:
        return low_orders.positive(xp, x, n)
    return low_orders.trigamma(xp, x) if n else low_orders.digamma(xp, x)
