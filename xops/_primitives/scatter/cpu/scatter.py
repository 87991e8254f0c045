"""A scatter by compiled kernels. Importing this loads Numba.

The result is cut into blocks. One thread writes all of a block, going through the rows in order,
so the last write wins with no lock. It skips the tiles of rows whose indices all lie elsewhere.
Narrow rows are copied as they are met. Of wide rows it notes only the source, and then gathers.
"""

from math import prod

import numpy as np

from xops._backends import tuning
from xops._backends.cpu import threads
from xops._backends.device import Array
from xops._backends.tiling import ceil_div, split_range
from xops._primitives.scatter.cpu import scatter_kernels as kernels
from xops._primitives.scatter.cpu.plain import Scatter
from xops._primitives.scatter.cpu.rows import allocator, row_format, useful_threads
from xops._primitives.scatter.cpu.tiles import ITEM_STEP, ROW_STEP, Tiles, make_tiles

# The indices whose range a thread finds at a time. Fewer balance the load, more cost fewer calls.
_MEASURED_ROWS = 2**19

# Rows up to this wide are scattered. Wider ones are gathered, which writes each only once.
_MAX_SCATTERED_BYTES = 48
_FORCED_GATHER = {"direct": False, "gather": True}

# With more rows than this for each that is written, the gaps are left to fresh pages of zeros.
_SPARSE_RATIO = 4

# Small blocks stay in the cache and balance the load; large ones share fewer huge pages, whose
# faults make threads wait for each other.
_BLOCK_BYTES = 3 * 2**20
# Every block looks at every tile's range, so blocks must not grow in number with the data.
_MAX_BLOCKS = 256

# With shuffled indices each thread reads them all, which soon outweighs sharing out the writes.
_MAX_REREADS = 8
# Reading an index once more is as good as free beside moving this many bytes; and so is reading
# this share of the indices, however narrow the rows.
_BYTES_PER_REREAD = 128
_FREE_REREADS = 0.25


def scatter(call: Scatter) -> Array:
    """Scatter at least one row of at least one byte."""
    tiles = make_tiles(call)
    # A right guess of the tiles' ranges saves a pass; a wrong one shows as rows not written.
    for may_guess in (True, False):
        least, greatest, spans = _find_ranges(tiles, call.rows, may_guess)
        out, written = _write(call, tiles, call.length(least, greatest), spans)
        if written == call.rows:
            return out
        del out
    return call.limit.reject(call.indices)


def _find_ranges(tiles: Tiles, rows: int, may_guess: bool) -> tuple[int, int, float]:
    """Run the kernel `find_ranges`, on several threads if there are many `rows`."""
    find_ranges, count = kernels.range_kernel(tiles.index_dtype), len(tiles.table)
    if rows <= _MEASURED_ROWS:
        return find_ranges(tiles.table, may_guess)
    batches = split_range(count, ceil_div(count, ceil_div(rows, _MEASURED_ROWS)))
    ranges = threads.parallel_map(lambda batch: find_ranges(tiles.table[batch], may_guess), batches)
    lows, highs, spans = zip(*ranges, strict=True)
    return min(lows), max(highs), sum(spans)


def _write(call: Scatter, tiles: Tiles, length: int, spans: float) -> tuple[Array, int]:
    """Return the result as the tiles' ranges give it, and the number of rows that were written."""
    itemsize, fill = call.dtype.itemsize, call.fill()
    row_bytes = prod(call.row) * itemsize
    form = row_format(row_bytes, itemsize, tiles.is_strided)
    is_sparse = length > _SPARSE_RATIO * call.rows
    fills_with_zeros = call.fills_with_zeros()
    starts_blank = is_sparse and fills_with_zeros
    allocate = np.zeros if starts_blank else allocator(length * row_bytes)
    out = allocate((length, *call.row), call.dtype)

    def scatter_block(span: slice) -> int:
        block = out[span]
        if not fills_with_zeros:
            block[...] = fill
        elif not starts_blank:
            block.view(np.uint8).fill(0)  # by memset, which is twice as fast
        copy_rows = kernels.scatter_kernel(tiles.index_dtype, form)
        return copy_rows(tiles.table, id(block), span.start, len(block), row_bytes, itemsize)

    def gather_block(span: slice) -> int:
        block = out[span]
        sources = np.zeros((len(block), 2 if form.is_strided else 1), np.int64)
        find_sources = kernels.source_kernel(tiles.index_dtype, form.is_strided)
        written = find_sources(tiles.table, id(sources), span.start, len(block), 0, itemsize)
        kernels.gather_kernel(form)(sources, id(block), id(blank), row_bytes, itemsize)
        return written

    write = scatter_block
    if _should_gather(tiles, row_bytes, is_sparse):
        write, blank = gather_block, call.blank(1)
    if (most_threads := useful_threads(length, row_bytes, itemsize, form)) == 1:
        return out, write(slice(0, length))
    blocks = _split_result(length, row_bytes, most_threads, disorder=spans / call.rows / length)
    return out, sum(threads.parallel_map(write, blocks))


def _should_gather(tiles: Tiles, row_bytes: int, is_sparse: bool) -> bool:
    if (forced := tuning.forced("scatter", _FORCED_GATHER)) is not None:
        return forced
    if row_bytes <= _MAX_SCATTERED_BYTES or is_sparse:
        return False
    # Where a cache line holds items of several rows, those are best read in their own order.
    first = tiles.table[0]
    return not (tiles.is_strided and abs(first[ITEM_STEP]) > abs(first[ROW_STEP]))


def _split_result(length: int, row_bytes: int, most_threads: int, disorder: float) -> list[slice]:
    """Cut the result into as many blocks as pay. Each rereads the share `disorder` of indices."""
    affordable = int(max(row_bytes / _BYTES_PER_REREAD, _FREE_REREADS) / disorder)
    workers = min(threads.available(), most_threads, max(affordable, _MAX_REREADS))
    useful = min(length * row_bytes // _BLOCK_BYTES, _MAX_BLOCKS, affordable)
    blocks = max(useful // workers, 1) * workers
    return split_range(length, ceil_div(length, blocks))
