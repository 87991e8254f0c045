"""Large rectangles of bytes: a histogram for each column, whose sum is that of the window.

The time does not depend on the window's size (after Perreault and Hébert, "Median filtering in
constant time", 2007). The histograms are cumulative, so a rank is found by comparing vectors.
"""

import numpy as np

from xops._backends.cpu import simd
from xops._backends.cpu.jit import dense
from xops._backends.cpu.memory import aligned_empty
from xops._backends.device import Array
from xops._primitives.sliding.cpu.tiles import Found, Tile

_BINS = 256
# What a byte adds to a histogram starts that far before the middle. `_BINS` itself adds nothing.
_STEP = np.repeat(np.array([0, 1], np.int16), _BINS)


def select(tile: Tile, ranks: Array) -> Found:
    """Select at `ranks`, whose columns are for the highest counts. int16 must hold those."""
    axes = tuple(sorted(range(len(tile.sizes)), key=lambda axis: tile.sizes[axis] > 1))
    values, where, sizes = tile = tile.transpose(axes)
    least = np.int16(-128 if values.dtype.kind == "i" else 0)
    bins = values - least if where is None else np.where(where, values - least, _BINS)
    bins = bins.reshape(-1, *values.shape[-2:])
    histograms = aligned_empty((bins.shape[2] + 2, _BINS), bins.dtype)
    picked = np.empty((len(ranks), len(bins), *tile.shape[-2:]), np.int16)
    counts = np.empty(picked.shape[1:], np.int16)
    _slide(bins, _STEP, *sizes[-2:], ranks, histograms, picked, counts)
    found = Found((picked + least).astype(values.dtype), None if where is None else counts)
    return found.map(lambda rows: rows.reshape(-1, *tile.shape).transpose(0, *np.argsort(axes) + 1))


@simd.kernel
def _slide(
    bins: Array,
    step: Array,
    height: int,
    length: int,
    ranks: Array,
    histograms: Array,
    picked: Array,
    counts: Array,
) -> None:
    """Fill the last two. `histograms` has room for each column's, an empty one and the window's."""
    (planes, rows, columns), width = bins.shape, simd.width(bins)
    ones, window = dense(step), dense(histograms[columns + 1])
    least = height * length + 1 - ranks.shape[1]
    for plane in range(planes):
        histograms[:] = 0
        for y in range(rows):
            window[:] = 0
            for x in range(columns):
                new = np.uint64(_BINS - bins[plane, y, x])
                old = np.uint64(_BINS - bins[plane, y - height, x] if y >= height else 0)
                entering, leaving = ones[new:], ones[old:]
                ahead = dense(histograms[x])
                behind = dense(histograms[x - length if x >= length else columns])
                for at in range(0, _BINS, width):
                    change = simd.load(entering, at, width) - simd.load(leaving, at, width)
                    column = simd.load(ahead, at, width) + change
                    simd.store(ahead, at, column)
                    change = column - simd.load(behind, at, width)
                    simd.store(window, at, simd.load(window, at, width) + change)
                if y < height - 1 or x < length - 1:
                    continue
                index = plane, y + 1 - height, x + 1 - length
                counts[index] = count = window[_BINS - 1]
                for k in range(len(ranks)):
                    rank, below = ranks[k, max(count - least, 0)], 0
                    for at in range(0, _BINS, simd.unrolled_width(bins)):
                        below += simd.count(simd.load_unrolled(window, at, _BINS) <= rank)
                    picked[k][index] = below
