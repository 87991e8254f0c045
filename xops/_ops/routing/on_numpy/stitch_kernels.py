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
_INDICES_AHEAD = 512

# The indices at a tile's start that must ascend: two cache lines, and rarely so by chance.
_GLANCE = 16

# Writes that stay within this many bytes hit the cache, and are faster without prefetching.
CACHED_BYTES = 2**23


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
def guess_ranges(tiles: Array, like: Array) -> bool:
    """Take each tile's ends for its range, if a glance at each finds its indices ascending."""
    for t in range(len(tiles)):
        index, count = tiles[t, INDEX], tiles[t, COUNT]
        first, last = load(index, 0, like), load(index, count - 1, like)
        for k in range(1, min(count, _GLANCE)):
            if not load(index, k - 1, like) <= load(index, k, like) <= last:
                return False
        tiles[t, LEAST], tiles[t, GREATEST] = first, last
    return True


@kernel
def measure_ranges(tiles: Array, like: Array) -> None:
    """Find each tile's range by reading all its indices."""
    for t in range(len(tiles)):
        index = tiles[t, INDEX]
        least = greatest = load(index, 0, like)
        for k in range(tiles[t, COUNT]):
            least, greatest = min(least, load(index, k, like)), max(greatest, load(index, k, like))
        tiles[t, LEAST], tiles[t, GREATEST] = least, greatest


@kernel
def summarize(tiles: Array) -> tuple[int, int, float]:
    """The bounds of all ranges, and how long the range of the average row's tile is."""
    least, greatest, reach, rows = 0, -1, 0.0, 0
    for t in range(len(tiles)):
        least, greatest = min(least, tiles[t, LEAST]), max(greatest, tiles[t, GREATEST])
        reach += tiles[t, COUNT] * (tiles[t, GREATEST] - tiles[t, LEAST] + 1.0)
        rows += tiles[t, COUNT]
    return least, greatest, reach / rows


@kernel
def scatter_block(tiles: Array, like: Array, first: int, rows: int, block: int, fixed: Any) -> int:
    """Write into `block` the narrow rows that belong there: `rows` of them, from `first` on.

    The result is the number of indices found to lie in the block.
    """
    return _scatter(tiles, like, first, rows, block, len(fixed), _put_row)


@kernel
def gather_block(
    tiles: Array, like: Array, first: int, sources: Array, block: int, width: int
) -> int:
    """The same for wide rows: find where each comes from, then write the block from end to end.

    `sources` has an address for each row of the block, at first that of a row for the gaps.
    """
    rows = len(sources)
    found = _scatter(tiles, like, first, rows, np.int64(sources.ctypes.data), 8, _put_address)
    for row in range(rows):
        coming = sources[min(row + _GATHER_AHEAD, rows - 1)]
        prefetch(coming)
        prefetch(coming + min(width - 1, CACHE_LINE))
        copy(block + row * width, sources[row], width)
    return found


@helper
def _scatter(
    tiles: Array, like: Array, first: int, rows: int, block: int, width: int, put: Any
) -> int:
    """`put` the block's rows in order. Those of other blocks go to a spare row, with no branch."""
    spare, found = addresses.spare_row(), 0

    def target(index: int, k: int) -> int:
        row = load(index, k, like) - first
        return choose(_below(row, rows), block + row * width, spare)

    for t in range(len(tiles)):
        least, greatest = tiles[t, LEAST] - first, tiles[t, GREATEST] - first
        if greatest < 0 or least >= rows:
            continue
        index, count = tiles[t, INDEX], tiles[t, COUNT]
        source, stride = tiles[t, SOURCE], tiles[t, STRIDE]
        if (min(greatest, rows) - max(least, 0)) * width > CACHED_BYTES:
            done = max(count - _SCATTER_AHEAD, 0)
            for k in range(count - done):
                prefetch(target(index, k))
            for k in range(done):
                prefetch(target(index, k + _SCATTER_AHEAD))
                to = target(index, k)
                put(to, source + k * stride, width)
                found += to != spare
        else:  # most often the whole tile is in the block, and then a branch costs less
            done = 0
            while done < count:
                row = load(index, done, like) - first
                if not _below(row, rows):
                    break
                prefetch(index + (done + _INDICES_AHEAD) * like.itemsize)
                put(block + row * width, source + done * stride, width)
                done += 1
            found += done
        for k in range(done, count):
            to = target(index, k)
            put(to, source + k * stride, width)
            found += to != spare
    return found


@helper
def _below(row: int, rows: int) -> Any:
    """`0 <= row < rows` in one comparison."""
    return np.uint64(row) < np.uint64(rows)


@helper
def _put_row(target: int, source: int, width: int) -> None:
    copy(target, source, width)


@helper
def _put_address(target: int, source: int, width: int) -> None:
    store(target, source)
