"""The definitions of the scan, which only says whether a value is bad, and of the tally."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext, to_host
from xops._backends.execution import host_callback
from xops._backends.masked import exclude_masked, split_mask
from xops._backends.tiling import split_shape
from xops._core import primitive
from xops.spec.dtypes import COMPLEX

Scan = Callable[[DeviceContext, Array], Any]
"""`has_bad`, with its flags chosen."""

# Elements looked at in one step, which bounds the temporaries. The host's stay in its cache;
# other libraries pay more for each step, and a device has to be waited for.
HOST_TILE = 2**18
_DEVICE_TILE = 2**25


class Tally(NamedTuple):
    """How many values of an array are not finite, whether bad or not."""

    nan_count: int
    posinf_count: int
    neginf_count: int
    first: int
    """The row-major position of the first bad value."""


@primitive(numpy=".cpu", cupy=".cuda", jax=".jax", torch=".torch")
def has_bad(ctx: DeviceContext, x: Array, nan: bool, inf: bool) -> Any:
    """Return whether a float or complex array holds a bad value: a bool, or JAX's traced one."""
    marks = (mark_bad(ctx.xp, tile, nan, inf) for tile in _tiles(ctx, x))
    return any(to_host(ctx.xp.count_nonzero(bad)) for bad in marks)


@primitive(numpy=".cpu")
def specialize_scan(ctx: DeviceContext, x: Array, nan: bool, inf: bool) -> Scan:
    """Return `has_bad` for arrays of the type, dtype and layout of `x`, or for their blocks."""
    return partial(has_bad, nan=nan, inf=inf)


def mark_bad(xp: Any, x: Array, nan: bool, inf: bool) -> Array:
    """Return where `x` holds a bad value."""
    values, mask = split_mask(x)
    if nan and inf:
        return exclude_masked(~xp.isfinite(values), mask)
    return exclude_masked(xp.isnan(values) if nan else xp.isinf(values), mask)


@primitive(jax=".jax")
def tally_if(
    ctx: DeviceContext, is_bad: Any, x: Array, nan: bool, inf: bool, report: Callable[[Tally], None]
) -> None:
    """Call `report` with the tally of `x`, if `has_bad` gave `is_bad` and the tally bears it out.

    It may not, if another thread has written to `x` since.
    """
    if is_bad:
        tiles = list(_tiles(ctx, x))
        sizes = [prod(tile.shape) for tile in tiles]
        tallies = [_tally_tile(ctx, tile, nan, inf) for tile in tiles]
        host_callback(partial(_combine, nan, inf, report, sizes), *tallies)


def _tally_tile(ctx: DeviceContext, tile: Array, nan: bool, inf: bool) -> Array:
    """Return the fields of a `Tally` as an array on the device."""
    xp, (values, mask) = ctx.xp, split_mask(tile)
    is_complex = ctx.dtype_name(values.dtype) in COMPLEX

    def equals(infinity: float) -> Array:
        if is_complex:
            return (xp.real(values) == infinity) | (xp.imag(values) == infinity)
        return values == infinity

    kinds = xp.isnan(values), equals(xp.inf), equals(-xp.inf)
    counts = [xp.count_nonzero(exclude_masked(marks, mask)) for marks in kinds]
    first = xp.argmax(xp.astype(mark_bad(xp, tile, nan, inf), xp.uint8))
    return xp.stack([*counts, first])


def _combine(
    nan: bool, inf: bool, report: Callable[[Tally], None], sizes: Sequence[int], *tallies: Array
) -> None:
    """Report the sum of the tiles' tallies, if any of them counts a bad value."""
    by_tile = [Tally(*fields.tolist()) for fields in tallies]
    total = Tally(*map(sum, zip(*by_tile, strict=True)))
    start = 0
    for size, tally in zip(sizes, by_tile, strict=True):
        if (nan and tally.nan_count) or (inf and tally.posinf_count + tally.neginf_count):
            return report(total._replace(first=start + tally.first))
        start += size
    return None


def _tiles(ctx: DeviceContext, x: Array) -> Iterator[Array]:
    """Yield `x` in tiles, in row-major order."""
    for tile in split_shape(x.shape, HOST_TILE if ctx is HOST else _DEVICE_TILE):
        yield x[*tile, ...]


class BadBits(NamedTuple):
    """A float is bad if `(bits & magnitude) - low <= width`, in unsigned arithmetic that wraps."""

    magnitude: Any
    low: Any
    width: Any


@cache
def bad_bits(dtype: np.dtype[Any], nan: bool, inf: bool) -> BadBits:
    """Return the bit patterns of bad floats, or bad parts of complex numbers, as NumPy scalars.

    Without its sign, a float's bits are those of infinity if it is infinite, and above them if it
    is NaN. So each choice of what is bad is one range of unsigned integers, in any IEEE format.
    """
    infinite = np.array(np.inf, dtype if dtype.isnative else dtype.newbyteorder()).real
    word = np.dtype(f"u{infinite.itemsize}")
    magnitude, infinity = np.iinfo(word).max >> 1, int(infinite.view(word))
    low = infinity if inf else infinity + 1
    high = magnitude if nan else infinity
    return BadBits(word.type(magnitude), word.type(low), word.type(high - low))
