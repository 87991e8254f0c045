"""The inverse of digamma on the positive numbers, with no iteration."""

from typing import Any

from xops._backends.device import Array
from xops._ops.special import fits
from xops._ops.special.constants import precision_of
from xops._ops.special.series import rational


def inverse_digamma(xp: Any, y: Array) -> Array:
    """Return the inverse, which tends to e^y + 1/2 on the right, and to -1 / y on the left."""
    bits = precision_of(xp, y).bits
    is_below = y < -1
    exponential = xp.exp(xp.where(is_below, 0.0, y))  # a subnormal one would be slow
    above = exponential + rational(fits.INVERSE_DIGAMMA_ABOVE[bits], 1 / exponential)
    t = 1 / (1 - y)
    return xp.where(is_below, t * rational(fits.INVERSE_DIGAMMA_BELOW[bits], t), above)
