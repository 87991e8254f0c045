"""Where in their lanes the values stand that a selection found."""

import numpy as np

from xops._backends.cpu import compiles, threads
from xops._ops.percentile.on_numpy.layout import Array

# Values to a call of the kernel: their copies stay in the cache, yet dwarf the cost of the call.
_TILE = 2**16
# NumPy compares this many pairs of values in the time that it takes to set the kernel going.
_FEW_PAIRS = 2**16
# The 16-bit words that make up a longdouble. That of x86 has five, and then anything at all.
_WORDS = 5 if np.finfo(np.longdouble).nmant == 63 else None
_NO_WORDS = np.empty((0, 0, 0), np.int16)


def positions(lanes: Array, where: Array | None, values: Array) -> Array:
    """The first place in a row of float `lanes` of each of `values`, (k, lanes); else any."""
    if lanes.size * len(values) > _FEW_PAIRS and compiles(lanes.size):
        at, _ = _in_tiles(lanes, where, values)
        return np.where(at < 0, lanes.shape[1] - 1, at).min(axis=0)
    equal = lanes == values[..., None]
    return (equal if where is None else equal & where).argmax(axis=2)


def unround(lanes: Array, where: Array | None, nearest: Array) -> tuple[Array, Array]:
    """The longdoubles that round to `nearest`, (k, lanes), and the lanes in which several do."""
    at, differ = _in_tiles(lanes, where, nearest)
    found = lanes[np.arange(len(lanes)), at]
    if len(at) == 1:
        return found[0], differ
    found[at < 0] = np.nan
    least = np.fmin.reduce(found)
    return least, differ | (least < np.fmax.reduce(found)).any(axis=0)


def _in_tiles(lanes: Array, where: Array | None, values: Array) -> tuple[Array, Array]:
    """`match` in each stretch of the lanes: places, (stretches, k, lanes), or -1; and `differ`."""
    from xops._ops.percentile.on_numpy.matching import match

    at = np.empty((-(-lanes.shape[1] // _TILE), *values.shape), np.int64)
    sought, differ = values.astype(np.float64, copy=False), np.zeros((len(at), len(lanes)), bool)

    @np.errstate(all="ignore")
    def work(box: tuple[slice, ...]) -> None:
        tile, (rows, columns) = lanes[box], box
        rounded, words = tile.astype(np.float64, copy=where is not None), _NO_WORDS
        if where is not None:
            np.putmask(rounded, ~where[box], np.nan)
        if tile.itemsize > 8:
            words = tile.astype(np.longdouble, copy=False)[..., None].view(np.int16)[..., :_WORDS]
        found = at[columns.start // _TILE, :, rows]
        match(rounded, words, sought[:, rows], found, differ[columns.start // _TILE, rows])
        if columns.start:
            found[found >= 0] += columns.start

    threads.spread(work, threads.boxes(lanes.shape, _TILE))
    return at, np.logical_or.reduce(differ)
