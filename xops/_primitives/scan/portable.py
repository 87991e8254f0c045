"""Finding NaN and infinity. A complex value counts for what either part is; a masked one never."""

from collections.abc import Callable, Iterator
from functools import cache
from math import prod
from typing import Any

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.masked import is_masked
from xops._backends.tiling import split_shape
from xops._core import primitive
from xops.spec.dtypes import COMPLEX

Index = tuple[int, ...]

# Elements looked at in one step, which bounds the temporaries. The host's stay in its cache;
# other libraries pay more for each step, and a device has to be waited for.
_HOST_TILE = 2**17
_OTHER_TILE = 2**25


@primitive(numpy=".cpu", cupy=".cuda")
def any_found(ctx: DeviceContext, x: Array, nan: bool, inf: bool) -> bool:
    """Whether `x`, float or complex, holds a NaN (if `nan`) or an infinity (if `inf`)."""
    return any(ctx.xp.count_nonzero(found(ctx, tile, nan, inf)) for _, tile in walk(ctx, x))


def found(ctx: DeviceContext, x: Array, nan: bool, inf: bool) -> Array:
    """Where `x` holds a NaN (if `nan`) or an infinity (if `inf`). One of the two is asked for."""
    xp = ctx.xp
    if nan and inf:
        return _marks(ctx, x, lambda part: ~xp.isfinite(part))
    return _marks(ctx, x, xp.isnan if nan else xp.isinf)


def tally(ctx: DeviceContext, x: Array, nan: bool, inf: bool) -> Array:
    """The counts of NaN, +inf and -inf, and the flat position of the first value `found`."""
    xp = ctx.xp
    tests = xp.isnan, lambda part: part == xp.inf, lambda part: part == -xp.inf
    counts = [xp.count_nonzero(_marks(ctx, x, test)) for test in tests]
    first = xp.argmax(xp.astype(found(ctx, x, nan, inf), xp.uint8))
    return xp.stack([*counts, first])


@cache
def bad_bits(dtype: np.dtype[Any], nan: bool, inf: bool) -> tuple[Any, Any, int]:
    """The mask that drops the sign, the lowest bad pattern, and how far above it the highest is.

    Without its sign, a float's bits are those of infinity if it is infinite, and above them if it
    is NaN. So each choice of what is bad is one range of unsigned integers, in any IEEE format.
    """
    infinite = np.array(np.inf, dtype).real
    word = np.dtype(f"u{infinite.itemsize}")
    magnitude, infinity = np.iinfo(word).max >> 1, int(infinite.view(word))
    low, high = infinity if inf else infinity + 1, magnitude if nan else infinity
    return word.type(magnitude), word.type(low), high - low


def walk(ctx: DeviceContext, x: Array) -> Iterator[tuple[int, Array]]:
    """`x` in tiles, in row-major order, each after the flat position at which it starts."""
    start = 0
    for box in split_shape(x.shape, _HOST_TILE if ctx is HOST else _OTHER_TILE):
        tile = x[(*box, ...)]
        yield start, tile
        start += prod(tile.shape)


def _marks(ctx: DeviceContext, x: Array, test: Callable[[Array], Array]) -> Array:
    if is_masked(x):
        return _marks(ctx, x.data, test) & ~np.ma.getmask(x)
    if ctx.dtype_name(x.dtype) in COMPLEX:
        return test(ctx.xp.real(x)) | test(ctx.xp.imag(x))
    return test(x)
