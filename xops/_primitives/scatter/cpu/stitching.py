"""A stitch by compiled kernels. Importing this loads Numba.

The result is cut into blocks. One thread writes all of a block, going through the rows in order,
so the last write wins with no lock. It skips the tiles of rows whose indices all lie elsewhere.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from xops._backends.cpu import threads
from xops._backends.device import Array
from xops._backends.tiling import split_range
from xops._primitives.scatter.cpu import plain
from xops._primitives.scatter.cpu import stitch_kernels as kernels
from xops._primitives.scatter.cpu.costs import allocator, shares
from xops._primitives.scatter.cpu.tiles import ITEM_STEP, ROW_STEP, Tiler, Tiles
from xops._primitives.scatter.portable import LengthFor
from xops.spec import DomainError

# Rows in a tile. Shorter tiles are skipped more exactly, and longer ones cost less to describe.
_TILE = 4096

# The indices that a thread measures at a time. Fewer balance the load, more cost fewer calls.
_MEASURED_ROWS = 2**19

# Rows up to this wide are scattered. Wider ones are gathered, which writes each only once.
_NARROW_BYTES = 48

# With more rows than this for each that is written, the gaps are left to fresh pages of zeros.
_SPARSE = 4

# Small blocks stay in the cache and balance the load; large ones share fewer huge pages, whose
# faults make threads wait for each other.
_BLOCK_BYTES = 3 * 2**20

# Every block looks at every tile's range, so blocks must not grow in number with the data.
_MOST_BLOCKS = 256

# With shuffled indices each thread reads them all, which soon outweighs sharing out the writes.
_MOST_REREADS = 8

# Reading an index once more is as good as free beside moving this many bytes.
_BYTES_PER_REREAD = 128


class Stitcher:
    """What the primitive `stitcher` gives, for `rows` rows in all, of at least one byte."""

    def __init__(
        self, indices: Sequence[Array], data: Sequence[Array], rows: int, fill: Array
    ) -> None:
        self.tiler = Tiler(indices, data, rows, fill.dtype)
        self.rows, self.row = rows, data[0].shape[indices[0].ndim :]
        self.fill, self.is_zero = np.asarray(fill), plain.is_zero(fill)
        self.width = prod(self.row) * fill.itemsize

    def __call__(
        self, indices: Sequence[Array], data: Sequence[Array], length_for: LengthFor
    ) -> Array:
        tiles = self.tiler.cut(indices, data, _TILE)
        # A right guess saves a pass over the indices; a wrong one shows as rows not found.
        for may_guess in (True, False):
            least, greatest, spans = self._find_ranges(tiles, may_guess)
            out, found = self._write(tiles, length_for(least, greatest), spans)
            if found == self.rows:
                return out
            del out
        raise DomainError("indices changed during the call; no other thread may write to them")

    def _find_ranges(self, tiles: Tiles, may_guess: bool) -> tuple[int, int, float]:
        like, count = self.tiler.like, len(tiles.table)
        if self.rows <= _MEASURED_ROWS:
            return kernels.find_ranges(tiles.table, may_guess, like)
        pieces = -(-self.rows // _MEASURED_ROWS)
        found = threads.parallel_map(
            lambda span: kernels.find_ranges(tiles.table[span], may_guess, like),
            split_range(count, -(-count // pieces)),
        )
        lows, highs, spans = zip(*found, strict=True)
        return min(lows), max(highs), sum(spans)

    def _write(self, tiles: Tiles, length: int, spans: float) -> tuple[Array, int]:
        """The result, going by the tiles' ranges, and the number of rows that were found."""
        table, form, _ = tiles
        fill, like, sparse = self.fill, self.tiler.like, length > _SPARSE * self.rows
        # Where a cache line holds items of several rows, those are best read in their own order.
        transposed = form.spaced and abs(table[0, ITEM_STEP]) > abs(table[0, ROW_STEP])
        gathers = self.width > _NARROW_BYTES and not sparse and not transposed
        kernel = kernels.writer(gathers, form, like)
        zeros = sparse and self.is_zero
        allocate = np.zeros if zeros else allocator(length * self.width)
        out = allocate((length, *self.row), fill.dtype)

        def write(block: slice) -> int:
            rows, filling = block.stop - block.start, 0 if zeros else id(fill)
            return kernel(
                tiles.table, id(out), block.start, rows, filling, fill.itemsize, form, like
            )

        if (most := shares(length, form)) == 1:
            return out, write(slice(0, length))
        blocks = _blocks(length, self.width, most, spans / self.rows / length)
        return out, sum(threads.parallel_map(write, blocks))


def _blocks(length: int, width: int, most_threads: int, disorder: float) -> list[slice]:
    """As many blocks as pay, given that each reads the share `disorder` of the indices again."""
    affordable = int(max(width / _BYTES_PER_REREAD, 0.25) / disorder)
    workers = min(threads.available(), most_threads, max(affordable, _MOST_REREADS))
    useful = min(length * width // _BLOCK_BYTES, _MOST_BLOCKS, affordable)
    return split_range(length, -(-length // (max(useful // workers, 1) * workers)))
