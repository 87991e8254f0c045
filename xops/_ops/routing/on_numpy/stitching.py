"""A stitch by compiled kernels. Importing this loads Numba.

The result is cut into blocks. One thread writes all of a block, going through the rows in order,
so the last write wins with no lock. It skips the tiles of rows whose indices all lie elsewhere.
"""

from collections.abc import Sequence

import numpy as np

from xops._backends.cpu import threads
from xops._backends.places import HOST, Array
from xops._ops.routing.on_numpy import stitch_kernels as kernels
from xops._ops.routing.on_numpy.layout import PIECE_BYTES, address, fixed_width, packed
from xops._ops.routing.rows import LengthFor, as_rows, native

# Small blocks stay in the cache and balance the load; large ones share fewer huge pages, whose
# faults make threads wait for each other.
_BLOCK_BYTES = 3 * 2**20

# Every block looks at every tile's range, so blocks must not grow in number with the data.
_MOST_BLOCKS = 256

# With shuffled indices each thread reads them all, which soon outweighs sharing out the writes.
_MOST_REREADS = 8

# Reading an index once more is as good as free beside moving this many bytes.
_BYTES_PER_REREAD = 128


def stitch_rows(
    indices: Sequence[Array], data: Sequence[Array], fill: Array, length_for: LengthFor
) -> Array:
    """The primitive of this name, for rows of at least one byte."""
    dtypes = {index.dtype for index in indices}
    like = np.empty(0, native(dtypes.pop()) if len(dtypes) == 1 else np.int64)
    pairs = [
        (np.ascontiguousarray(index, like.dtype), packed(as_rows(HOST, part, index), fill.dtype))
        for index, part in zip(indices, data, strict=True)
    ]
    tiles = _tiles(pairs, like)
    row = data[0].shape[indices[0].ndim :]
    # A right guess saves a pass over the indices; a wrong one shows as rows that no block found.
    if kernels.guess_ranges(tiles, like):
        out, found = _write(tiles, like, row, fill, length_for)
        if found == sum(line.size for line, _ in pairs):
            return out
        del out
    pieces = threads.spans(len(tiles), PIECE_BYTES // (kernels.TILE * like.itemsize))
    threads.spread(lambda piece: kernels.measure_ranges(tiles[piece], like), pieces)
    return _write(tiles, like, row, fill, length_for)[0]


def _write(
    tiles: Array, like: Array, row: tuple[int, ...], fill: Array, length_for: LengthFor
) -> tuple[Array, int]:
    """The result, going by the tiles' ranges, and the number of rows that were written."""
    least, greatest, reach = kernels.summarize(tiles)
    out = np.empty((length_for(least, greatest), *row), fill.dtype)
    gap = np.full(row, fill)
    fixed = fixed_width(gap.nbytes)

    def write(block: slice) -> int:
        rows = out[block]
        if fixed:
            rows[...] = fill
            return kernels.scatter_block(tiles, like, block.start, len(rows), address(rows), fixed)
        sources = np.full(len(rows), address(gap), np.int64)
        return kernels.gather_block(tiles, like, block.start, sources, address(rows), gap.nbytes)

    return out, sum(threads.spread(write, _blocks(len(out), gap.nbytes, reach / len(out))))


def _tiles(pairs: Sequence[tuple[Array, Array]], like: Array) -> Array:
    parts = [(address(line), address(rows), rows.strides[0], line.size) for line, rows in pairs]
    count = sum(-(-line.size // kernels.TILE) for line, _ in pairs)
    tiles = np.empty((count, len(kernels.COLUMNS)), np.int64)
    kernels.cut_tiles(np.array(parts, np.int64), tiles, like)
    return tiles


def _blocks(length: int, width: int, disorder: float) -> list[slice]:
    """As many blocks as pay, given that each reads the share `disorder` of the indices again."""
    affordable = int(max(width / _BYTES_PER_REREAD, 0.25) / disorder)
    if not affordable and fixed_width(width) and length * width <= kernels.CACHED_BYTES:
        return [slice(0, length)]  # to pass over a row would cost as much as to write it
    workers = min(threads.available(), max(affordable, _MOST_REREADS))
    useful = min(-(-length * width // _BLOCK_BYTES), _MOST_BLOCKS)
    count = min(max(affordable // workers, 1) * workers, useful)
    return threads.spans(length, -(-length // count))
