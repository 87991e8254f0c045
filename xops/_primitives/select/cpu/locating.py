"""Where in their lanes the values stand that a selection found."""

from collections.abc import Callable

import numpy as np

from xops._backends import cpu
from xops._backends.cpu import threads
from xops._backends.tiling import split_shape
from xops._primitives.select.cpu.layout import Array

# Values to a call of the kernel: their copies stay in the cache, yet dwarf the cost of the call.
_TILE = 2**16
# The 16-bit words that make up a longdouble. That of x86 has five, and then anything at all.
_WORDS = 5 if np.finfo(np.longdouble).nmant == 63 else None
_NO_WORDS = np.empty((0, 0, 0), np.int16)


def positions(lanes: Array, where: Array | None, values: Array) -> Array:
    """Where each of `values`, (k, lanes), first stands in a row of floats, or else its end."""
    at, _ = _in_tiles(lanes, where, values)
    # As unsigned, -1 is the greatest of all.
    first: Array = at.view(np.uint64).min(axis=0, initial=lanes.shape[1] - 1).view(np.int64)
    return first


def unround(lanes: Array, nearest: Array) -> tuple[Array, Array]:
    """The longdoubles that round to `nearest`, (k, lanes), and the lanes in which several do.

    It need not know which values are left out: those can only add to the doubt.
    """
    at, differ = _in_tiles(lanes, None, nearest)
    found = lanes[np.arange(len(lanes)), at]
    if len(at) == 1:
        return found[0], differ
    found[at < 0] = np.nan
    least = np.fmin.reduce(found)
    return least, differ | (least < np.fmax.reduce(found)).any(axis=0)


def _in_tiles(lanes: Array, where: Array | None, values: Array) -> tuple[Array, Array]:
    """`match` in each stretch of the lanes: places, (stretches, k, lanes), or -1; and `differ`."""

    def compiled() -> Callable[..., None]:
        from xops._primitives.select.cpu import matching

        return matching.match

    size = lanes.size * len(values)
    kernel = "positions", lanes.itemsize > 4, len(values) > 8
    match = cpu.tiered(kernel, size, _match_in_numpy, compiled, scratch_bytes=0)
    match = compiled() if lanes.itemsize > 8 else match
    at = np.empty((-(-lanes.shape[1] // _TILE), *values.shape), np.int64)
    dtype = np.float32 if lanes.itemsize <= 4 else np.float64
    sought, differ = values.astype(dtype, copy=False), np.zeros((len(at), len(lanes)), bool)

    def work(box: tuple[slice, ...]) -> None:
        tile, (rows, columns) = lanes[box], box
        rounded = tile.astype(dtype, "C", copy=where is not None)
        if where is not None:
            np.putmask(rounded, ~where[box], np.nan)
        found, doubts = at[columns.start // _TILE, :, rows], differ[columns.start // _TILE, rows]
        match(rounded, _words(tile), sought[:, rows], found, doubts)
        if doubts.any():  # perhaps only over the sign of zero
            doubts[:] = False
            match(rounded, _words(tile + 0), sought[:, rows], found, doubts)
        if columns.start:
            found[found >= 0] += columns.start

    threads.parallel_map(work, split_shape(lanes.shape, _TILE))
    return at, np.logical_or.reduce(differ)


def _match_in_numpy(lanes: Array, words: Array, sought: Array, at: Array, differ: Array) -> None:
    for values, positions in zip(sought, at, strict=True):
        first = (lanes == values[:, None]).argmax(axis=1)
        positions[:] = np.where(lanes[np.arange(len(lanes)), first] == values, first, -1)


def _words(tile: Array) -> Array:
    """What tells apart values that round alike, along a new axis. Only longdouble needs any."""
    if tile.itemsize <= 8:
        return _NO_WORDS
    return tile.astype(np.longdouble, copy=False)[..., None].view(np.int16)[..., :_WORDS]
