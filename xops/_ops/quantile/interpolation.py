"""The value that lies a share of the way from one neighbor to the next.

Every step is rounded by itself. A fused multiply-add would round otherwise, and the bits of a
result would then depend on whether its array was large enough to be worth compiling for.
"""

from typing import Any

import numpy as np

from xops._backends.device import Array


def between_numbers(xp: Any, low: Array, high: Array, share: Array) -> Array:
    """Given `low <= high` and `0 < share < 1`: a float like `share`, rising with it in between."""
    low, high = xp.astype(low, share.dtype, copy=False), xp.astype(high, share.dtype, copy=False)
    fall = low - high  # not the rise, which would turn -0.0 into 0.0
    near = low - share * fall
    finite = xp.isfinite(fall)
    if xp is np and np.count_nonzero(finite) == finite.size:
        return near
    # Here one is infinite, or their signs differ, so that this sum cannot overflow or wobble.
    return xp.where(finite, near, (1 - share) * low + share * high)


def between_times(low: Array, high: Array, share: Array) -> Array:
    """The same for dates and durations, to the nearest tick; halfway goes to the later one.

    float64 cannot count the nanoseconds in a year, so this multiplies in halves of 64 bits.
    """
    start = low.astype(np.int64).view(np.uint64)
    span_high, span_low = _halves(high.astype(np.int64).view(np.uint64) - start)
    share_high, share_low = _halves((share * 2.0**64).astype(np.uint64))
    carry, rest = _halves(span_high * share_low + (span_low * share_low >> 32))
    step = span_high * share_high + carry + (span_low * share_high + rest + 2**31 >> 32)
    return (start + step).view(low.dtype.newbyteorder("="))


def _halves(bits: Array) -> tuple[Array, Array]:
    return bits >> 32, bits & (2**32 - 1)
