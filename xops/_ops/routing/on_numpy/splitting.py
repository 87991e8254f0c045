"""A partition by compiled kernels. Importing this loads Numba.

The rows are cut into pieces. Counting each piece's ids says where its rows go in each output, so
threads can then deal the pieces out in any order.
"""

import numpy as np

from xops._backends.cpu import threads
from xops._backends.places import HOST, Array
from xops._ops.routing.on_numpy import split_kernels as kernels
from xops._ops.routing.on_numpy.layout import PIECE_BYTES, address, fixed_width, packed
from xops._ops.routing.rows import as_rows, native

# A piece keeps a count and a cursor for each output, which must cost little beside its rows.
_ROWS_PER_CURSOR = 32

# Up to this many outputs an id recurs so soon that it pays to count in several tables by turns.
_RECURRING_IDS = 64
_TABLES = 8


def split_rows(data: Array, ids: Array, count: int) -> list[Array] | None:
    """The primitive of this name, for at least one row of at least one byte."""
    line = np.ascontiguousarray(ids, native(ids.dtype)).reshape(-1)
    like = np.empty(0, line.dtype)
    rows = packed(as_rows(HOST, data, ids), native(data.dtype))
    row, width, stride = rows.shape[1:], rows[:1].nbytes, rows.strides[0]
    step = max(PIECE_BYTES // (width + line.itemsize), count * _ROWS_PER_CURSOR)
    pieces = threads.spans(len(line), step)

    def tally(piece: slice) -> Array:
        tables = np.zeros((_TABLES if count <= _RECURRING_IDS else 1, count + 1), np.int64)
        kernels.tally(address(line[piece]), like, piece.stop - piece.start, tables)
        return tables.sum(axis=0)

    counts = np.array(threads.spread(tally, pieces))
    ends = counts.cumsum(axis=0)
    *sizes, strays = ends[-1].tolist()
    if strays:
        return None
    outputs = [np.empty((size, *row), rows.dtype) for size in sizes]
    cursors = (ends - counts)[:, :-1] * width + [*map(address, outputs)]
    kernel = kernels.deal_to_few if count <= kernels.FEW else kernels.deal

    def deal(number: int) -> None:
        piece, own = pieces[number], cursors[number].copy()  # apart from other threads' cursors
        run = address(line[piece]), like, piece.stop - piece.start
        kernel(*run, address(rows[piece]), stride, width, fixed_width(width), own)

    threads.spread(deal, range(len(pieces)))
    return outputs
