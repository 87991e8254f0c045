"""Linear interpolation between two neighbors, of which the upper has the weight `gamma`.

Every step is rounded by itself. A fused multiply-add would round otherwise, and the bits of a
result would then depend on whether its array was large enough to be worth compiling for.
"""

from typing import Any

import numpy as np

from xops._backends.device import Array


def interpolate(xp: Any, low: Array, high: Array, gamma: Array) -> Array:
    """Interpolate, given `low <= high` and `0 < gamma < 1`, in the float dtype of `gamma`.

    The result stays between the two, rises with `gamma`, and never overflows.
    """
    low, high = xp.astype(low, gamma.dtype, copy=False), xp.astype(high, gamma.dtype, copy=False)
    fall = low - high  # not the rise, which would turn -0.0 into 0.0
    from_low = low - gamma * fall
    finite = xp.isfinite(fall)
    if xp is np and np.count_nonzero(finite) == finite.size:
        return from_low
    # Here one is infinite, or their signs differ, so that this sum cannot overflow or wobble.
    return xp.where(finite, from_low, (1 - gamma) * low + gamma * high)


def interpolate_times(low: Array, high: Array, gamma: Array) -> Array:
    """Interpolate dates or durations, to the nearest tick; halfway goes to the later one.

    float64 cannot count the nanoseconds in a year, so this multiplies in limbs of 32 bits.
    """
    start = low.astype(np.int64).view(np.uint64)
    span_high, span_low = _limbs(high.astype(np.int64).view(np.uint64) - start)
    gamma_high, gamma_low = _limbs((gamma * 2.0**64).astype(np.uint64))
    carry, rest = _limbs(span_high * gamma_low + (span_low * gamma_low >> 32))
    step = span_high * gamma_high + carry + (span_low * gamma_high + rest + 2**31 >> 32)
    return (start + step).view(low.dtype.newbyteorder("="))


def _limbs(bits: Array) -> tuple[Array, Array]:
    return bits >> 32, bits & (2**32 - 1)
