"""How the result of a scatter is cut into blocks."""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil, isnan
from typing import NamedTuple

from xops._backends.dask.rechunk import Chunks
from xops._backends.dask.settings import task_bytes
from xops._backends.device import Array
from xops._backends.tiling import ceil_div
from xops._primitives.scatter.dask.pairs import INDEX_BYTES, Pair, chunks_of

# The result's blocks are as large as the data's, or as a task's fill. But many parts make more than
# _FEW_BLOCKS only where each still gets _FULL_BLOCK_BYTES, as a shuffle grows with the square.
_FEW_BLOCKS = 256
_FULL_BLOCK_BYTES = 2**25
# A result that is much longer than the data gets more blocks, up to this many, so that they
# stay below _MAX_BLOCK_BYTES. Beyond that they grow, until they no longer fit in memory.
MAX_BLOCKS = 2**14
_MAX_BLOCK_BYTES = 2**27


class RowChunks(NamedTuple):
    """`length` rows, in blocks of `step`."""

    length: int
    step: int

    def rows(self, block: int) -> int:
        """Return the number of rows in a block: 0 if it lies past the end."""
        return max(min(self.step, self.length - block * self.step), 0)

    def sizes(self) -> tuple[int, ...]:
        """Return the chunks as Dask has them."""
        return tuple(map(self.rows, range(max(ceil_div(self.length, self.step), 1))))


def even_chunks(blocks: Fraction | int, *lengths: int) -> RowChunks:
    """Cut the greatest of `lengths` into no more than so many blocks."""
    return RowChunks(max(lengths), max(ceil(Fraction(max(lengths), blocks)), 1))


def known_chunks(length: int, data_blocks: Fraction | int, row_bytes: int) -> RowChunks:
    """Cut a result whose length is known at the call."""
    needed = min(ceil_div(length * row_bytes, _MAX_BLOCK_BYTES), MAX_BLOCKS)
    return even_chunks(max(data_blocks, needed), length)


def count_data_blocks(pairs: Sequence[Pair], row_bytes: int) -> Fraction | int:
    """Return how many blocks the data's rows would fill. A last, short one is a fraction."""
    sizes = [segment.rows for pair in pairs for segment in pair.segments]
    few = max(_FEW_BLOCKS, *(len(pair.segments) for pair in pairs))
    if isnan(total := sum(sizes)):
        return min(len(sizes), few)
    rows = max(int(max(sizes)), task_bytes() // (row_bytes + INDEX_BYTES))
    like_the_data = Fraction(max(int(total), rows), rows) if total else 1
    return min(like_the_data, max(few, int(total) * row_bytes // _FULL_BLOCK_BYTES))


def column_chunks(data: Sequence[Array], row_ndim: int) -> list[Chunks]:
    """Return for each part its rows cut as finely as any part's; whole where a size is unknown."""
    rows = [chunks_of(part)[part.ndim - row_ndim :] for part in data]
    finest = [
        None if any(isnan(sum(sizes)) for sizes in axis) else max(axis, key=len)
        for axis in zip(*rows, strict=True)
    ]
    return [
        tuple(cut or (sum(sizes),) for cut, sizes in zip(finest, row, strict=True)) for row in rows
    ]
