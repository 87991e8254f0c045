"""The compiled loops of a stitch. `like` only gives the dtype of the indices."""

from typing import Any

import numpy as np

from xops._backends.cpu.jit import helper, kernel
from xops._backends.places import Array
from xops._ops.routing.on_numpy import addresses
from xops._ops.routing.on_numpy.addresses import CACHE_LINE, choose, copy, load, prefetch, store

# A tile is a run of one part's rows, described by a row of int64 with these columns: where its
# indices and rows start, the step between rows, how many there are, and the range that they name.
COLUMNS = INDEX, SOURCE, STRIDE, COUNT, LEAST, GREATEST = range(6)

# Rows in a tile. Shorter tiles are skipped more exactly, but restart the prefetching more often.
TILE = 4096

# How many rows ahead to prefetch: enough to cover memory's delay, too few to overflow L1.
_SCATTER_AHEAD = 256
_GATHER_AHEAD = 24

# Writes that stay within this many bytes are faster without prefetching.
_CACHED_BYTES = 2**21


@kernel
def cut_tiles(parts: Array, tiles: Array, like: Array) -> None:
    """Describe `parts`, which have a tile's first four columns, as `tiles`."""
    t = 0
    for p in range(len(parts)):
        for start in range(0, parts[p, COUNT], TILE):
            tiles[t, INDEX] = parts[p, INDEX] + start * like.itemsize
            tiles[t, SOURCE] = parts[p, SOURCE] + start * parts[p, STRIDE]
            tiles[t, STRIDE] = parts[p, STRIDE]
            tiles[t, COUNT] = min(TILE, parts[p, COUNT] - start)
            t += 1


@kernel
def survey(tiles: Array, like: Array) -> tuple[int, int, float]:
    """Note each tile's range. Give the bounds of all, and the ranges' lengths summed over rows."""
    lowest, highest, reach = 0, -1, 0.0
    for t in range(len(tiles)):
        index, count = tiles[t, INDEX], tiles[t, COUNT]
        least = greatest = load(index, 0, like)
        for k in range(count):
            least, greatest = min(least, load(index, k, like)), max(greatest, load(index, k, like))
        tiles[t, LEAST], tiles[t, GREATEST] = least, greatest
        lowest, highest = min(lowest, least), max(highest, greatest)
        reach += count * (greatest - least + 1.0)
    return lowest, highest, reach


@kernel
def scatter_block(tiles: Array, like: Array, first: int, rows: int, block: int, fixed: Any) -> None:
    """Write into `block` the narrow rows that belong there: `rows` of them, from `first` on."""
    _scatter(tiles, like, first, rows, block, len(fixed), _put_row)


@kernel
def gather_block(
    tiles: Array, like: Array, first: int, sources: Array, block: int, width: int
) -> None:
    """The same for wide rows: find where each comes from, then write the block from end to end.

    `sources` has an address for each row of the block, at first that of a row for the gaps.
    """
    rows = len(sources)
    _scatter(tiles, like, first, rows, np.int64(sources.ctypes.data), 8, _put_address)
    for row in range(rows):
        coming = sources[min(row + _GATHER_AHEAD, rows - 1)]
        prefetch(coming)
        prefetch(coming + min(width - 1, CACHE_LINE))
        copy(block + row * width, sources[row], width)


@helper
def _scatter(
    tiles: Array, like: Array, first: int, rows: int, block: int, width: int, put: Any
) -> None:
    """`put` the block's rows in order. Those of other blocks go to a spare row, with no branch."""
    spare = addresses.spare_row()

    def target(index: int, k: int) -> int:
        row = load(index, k, like) - first
        return choose(np.uint64(row) < np.uint64(rows), block + row * width, spare)

    for t in range(len(tiles)):
        least, greatest = tiles[t, LEAST] - first, tiles[t, GREATEST] - first
        if greatest < 0 or least >= rows:
            continue
        index, count = tiles[t, INDEX], tiles[t, COUNT]
        source, stride = tiles[t, SOURCE], tiles[t, STRIDE]
        done = 0
        if (min(greatest, rows) - max(least, 0)) * width > _CACHED_BYTES:
            done = max(count - _SCATTER_AHEAD, 0)
            for k in range(count - done):
                prefetch(target(index, k))
            for k in range(done):
                prefetch(target(index, k + _SCATTER_AHEAD))
                put(target(index, k), source + k * stride, width)
        for k in range(done, count):
            put(target(index, k), source + k * stride, width)


@helper
def _put_row(target: int, source: int, width: int) -> None:
    copy(target, source, width)


@helper
def _put_address(target: int, source: int, width: int) -> None:
    store(target, source)
