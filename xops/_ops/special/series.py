"""The expansions that the orders share. Their length depends on the dtype alone."""

from collections.abc import Callable, Sequence
from math import factorial
from typing import Any

from xops._backends.device import Array
from xops._ops.special.constants import bernoulli, precision_of


def polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """Evaluate a polynomial by Horner's rule. The constant term comes first."""
    *lower, value = coefficients
    for coefficient in reversed(lower):
        value = value * x + coefficient
    return value


def hurwitz(
    xp: Any,
    x: Array,
    n: Array | int,
    scale: Array | int,
    scale_over: Callable[[Array], Array],
    to_the_n: Callable[[Array], Array],
) -> Array:
    """Return the sum of (scale / (x + k))^(n+1) over k >= 0 (DLMF 25.11.43).

    It needs x >= 0 and n >= 1. `scale_over(y)` is scale / y, and `to_the_n(y)` is y^n. The
    series is poor where n is far above x, but there the first terms outweigh it as much.
    """
    precision, s = precision_of(xp, x), n + 1
    coefficients, rising, step = [], 1.0, 1 / s
    for j in range(1, precision.terms + 1):
        coefficients.append(float(bernoulli(2 * j) / factorial(2 * j)) * rising)
        rising = rising * (1 + (2 * j - 1) * step) * (1 + 2 * j * step)
    shifted = x + precision.shift
    t, ratio = s * (1 / shifted), scale_over(shifted)
    series = 0.5 + t * polynomial(coefficients, t * t)
    # Where the series goes astray it must not turn an overflow into inf - inf.
    total = to_the_n(ratio) * xp.abs(scale * (1 / n) + ratio * series)
    for k in reversed(range(precision.shift)):
        ratio = scale_over(x + k if k else x)
        total = to_the_n(ratio) * ratio + total
    return total
