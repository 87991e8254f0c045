"""longdouble by float64's kernels, as its results need float64's accuracy, if not its range."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xops import _fusion as fusion
from xops._backends.device import HOST, Array
from xops._ops.special.orders import Order, following

# While Taylor's first term is this far below the value, the second is below float64's eps.
_SLIGHT = 2.0**-28
# Further left, float64 misses x by so much that the second term counts even where the first is 0.
_LEFTMOST = -(2.0**20)
_TINY = float(np.finfo(np.float64).tiny) / _SLIGHT**2


def polygamma(
    psi: Callable[..., Array], in_full: Callable[..., Array], xp: Any, x: Array, n: Order
) -> Array:
    """Value and slope at the nearest float64. Where those will not do, the formula `in_full`."""
    near = x.astype(np.float64)
    miss = np.subtract(x, near, out=np.empty_like(near))
    order = n if isinstance(n, int) or n.dtype.kind != "f" else n.astype(np.float64)
    value, slope = (psi(HOST, one, near, "float64") for one in (order, following(order)))
    found = fusion.evaluate(HOST, _CORRECTED, near, miss, value, slope, dtype="float64")
    if (left := np.isnan(found)).any():
        x, orders = (np.broadcast_to(one, left.shape)[left] for one in (x, n))
        found = found.astype(np.longdouble)
        found[left] = in_full(xp, x, n if isinstance(n, int) else orders)
    return found


def _corrected(xp: Any, near: Array, miss: Array, value: Array, slope: Array) -> Array:
    change, size = miss * slope, xp.abs(value)
    in_range = (size > _TINY) & (xp.abs(slope) > _TINY) & (xp.abs(near) > _TINY) & xp.isfinite(size)
    holds = in_range & (xp.abs(change) < _SLIGHT * size) & (near > _LEFTMOST)
    return xp.where(holds, value + change, xp.nan)


_CORRECTED = fusion.Formula(_corrected)
