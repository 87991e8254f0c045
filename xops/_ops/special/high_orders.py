"""Orders from `HIGH_ORDER` on.

n! and x^(n+1) soon overflow on their own, so n! goes inside the power, as its (n+1)-th root.
"""

from math import e, pi
from typing import Any

from xops._backends.device import Array
from xops._ops.special.constants import stirling_series
from xops._ops.special.orders import Order, by_parity
from xops._ops.special.series import hurwitz, polynomial

# Terms of Stirling's series: the next is below float64's eps from order 32 on.
_STIRLING_TERMS = 4
# Small terms are summed this much enlarged, as JAX and GPUs flush subnormal ones to zero.
_HEADROOM = 2.0**60


def positive(xp: Any, x: Array, n: Order) -> Array:
    """Return (-1)^(n+1) n! zeta(n + 1, x) for x >= 0 (DLMF 25.11.12)."""
    order = _as_float(xp, n, x)
    root, half_order = _root_of_gamma(xp, order + 1), order / 2
    headroom = xp.where(x > root, _HEADROOM, xp.ones_like(x))

    def to_the_n(ratio: Array) -> Array:
        half = xp.pow(ratio, half_order)
        return half * headroom * half

    size = hurwitz(xp, x, order, root, lambda y: root / y, to_the_n) / headroom
    return by_parity(xp, n, even=-size, odd=size)


def periodic(xp: Any, rest: Array, n: Order) -> Array:
    """Return the n-th derivative of -pi cot(pi x), at `rest` in [-1/2, 1/2].

    Of its poles (DLMF 4.22.3) only the nearest two count; the next weighs 3^-33 as much.
    """
    s, near = _as_float(xp, n, rest) + 1, xp.abs(rest)
    half = xp.pow(_root_of_gamma(xp, s) / near, s / 2)
    excess = xp.expm1(-s * xp.log1p((1 - 2 * near) / near))  # (near / (1 - near))^s - 1
    both = by_parity(xp, n, even=excess * xp.sign(rest), odd=2 + excess)
    return xp.where(both == 0, both, half * both * half)


def _as_float(xp: Any, n: Order, like: Array) -> Array:
    """Return `n` as an array of the dtype of `like`."""
    if isinstance(n, int):
        capped = min(float(n), float(xp.finfo(like.dtype).max) / 8)  # its reciprocal stays normal
        return xp.asarray(capped, dtype=like.dtype, device=getattr(like, "device", None))
    return xp.astype(n, like.dtype)


def _root_of_gamma(xp: Any, s: Array) -> Array:
    """Return Gamma(s)^(1/s), to about 1 eps (DLMF 5.11.1)."""
    terms = stirling_series(_STIRLING_TERMS)
    step = 1 / s
    small = step * (0.5 * xp.log(2 * pi * step) + step * polynomial(terms, step * step))
    return s * (xp.expm1(small) * (1 / e) + 1 / e)
