"""A partition by compiled kernels. Importing this loads Numba.

The rows are cut into tiles. Counting each tile's ids says where its rows go in each output, so
threads can then deal the tiles out in any order.
"""

from itertools import repeat

import numpy as np

from xops._backends.cpu import threads
from xops._backends.device import Array
from xops._primitives.scatter.cpu import split_kernels as kernels
from xops._primitives.scatter.cpu.costs import allocator, shares
from xops._primitives.scatter.cpu.tiles import Tiler
from xops._primitives.scatter.portable import native

# A tile keeps a count and a cursor for each output, which must cost little beside its rows.
_ROWS_PER_CURSOR = 32


class Splitter:
    """What the primitive `splitter` gives, for at least one row of at least one byte."""

    def __init__(self, data: Array, ids: Array, count: int) -> None:
        self.count, self.rows, self.row = count, ids.size, data.shape[ids.ndim :]
        self.tiler = Tiler([ids], [data], ids.size, native(data.dtype))
        form = self.tiler.forms[data.ndim > ids.ndim and data.strides[-1] != data.itemsize]
        self.tile = max(-(-ids.size // shares(ids.size, form)), count * _ROWS_PER_CURSOR)
        self.empty = allocator(data.nbytes // count)

    def __call__(self, data: Array, ids: Array) -> list[Array] | None:
        tiles = self.tiler.cut((ids,), (data,), self.tile)
        like, form, numbers = self.tiler.like, tiles.form, range(len(tiles.table))
        counts = np.empty((len(numbers), self.count), np.int64)
        threads.parallel_map(lambda t: kernels.tally(tiles.table, t, counts, like), numbers)
        ends = counts.cumsum(axis=0) if len(numbers) > 1 else counts
        sizes = ends[-1].tolist()
        if sum(sizes) < self.rows:
            return None
        shapes = zip(sizes, *map(repeat, self.row), strict=False)
        outputs = (*map(self.empty, shapes, repeat(self.tiler.dtype)),)
        deal = kernels.dealer(form, like)
        threads.parallel_map(lambda t: deal(tiles.table, t, ends, id(outputs), form, like), numbers)
        return list(outputs)
