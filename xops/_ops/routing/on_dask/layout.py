"""How the result of a stitch is cut into blocks."""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil, isnan, prod
from typing import NamedTuple

import numpy as np

from xops._backends.dask.rechunk import Chunks
from xops._backends.dask.settings import task_bytes
from xops._backends.device import HOST, Array
from xops._ops.routing import checks
from xops._ops.routing.on_dask.runs import INDEX_BYTES, Pair, chunks_of
from xops._ops.routing.stitch import StitchPlan, index_limit

# The result's blocks are as large as the data's, or as a task's fill. But many parts make more than
# _FEW_BLOCKS only where each still gets _FULL_BLOCK bytes, as an exchange grows with the square.
_FEW_BLOCKS = 256
_FULL_BLOCK = 2**25
# A result that is much longer than the data gets more blocks, up to this many, so that they
# stay below _LARGEST_BLOCK bytes. Beyond that they grow, until they no longer fit in memory.
MOST_BLOCKS = 2**14
_LARGEST_BLOCK = 2**27


class Layout(NamedTuple):
    """`length` rows, in blocks of `step`."""

    length: int
    step: int

    def rows(self, block: int) -> int:
        """The rows of a block; none if it lies past the end."""
        return max(min(self.step, self.length - block * self.step), 0)


def evenly(blocks: Fraction | int, *lengths: int) -> Layout:
    """The greatest of `lengths`, in no more than so many blocks."""
    return Layout(max(lengths), max(ceil(Fraction(max(lengths), blocks)), 1))


def columns_of(plan: StitchPlan, data: Sequence[Array]) -> list[Chunks]:
    """For each part, its rows cut as finely as any part's are; whole where a size is unknown."""
    rows = [chunks_of(part)[part.ndim - len(plan.row) :] for part in data]
    finest = [
        None if any(isnan(sum(sizes)) for sizes in axis) else max(axis, key=len)
        for axis in zip(*rows, strict=True)
    ]
    return [
        tuple(cut or (sum(sizes),) for cut, sizes in zip(finest, row, strict=True)) for row in rows
    ]


def natural_blocks(pairs: Sequence[Pair], width: int) -> Fraction | int:
    """Into how many blocks the data's rows would go. It counts a last, short one as a fraction."""
    sizes = [run.rows for pair in pairs for run in pair.runs]
    few = max(_FEW_BLOCKS, *(len(pair.runs) for pair in pairs))
    if isnan(total := sum(sizes)):
        return min(len(sizes), few)
    rows = max(int(max(sizes)), task_bytes() // (width + INDEX_BYTES))
    like_the_data = Fraction(max(int(total), rows), rows) if total else 1
    return min(like_the_data, max(few, int(total) * width // _FULL_BLOCK))


def known_layout(length: int, natural: Fraction | int, width: int) -> Layout:
    """The blocks of a result whose length is known at the call."""
    return evenly(max(natural, min(ceil(length * width / _LARGEST_BLOCK), MOST_BLOCKS)), length)


def limit_of(plan: StitchPlan, blocks: int, width: int) -> checks.Limit:
    """What bounds the indices: `size`, or else that each of so many blocks must fit in memory."""
    one = index_limit(HOST, None, width)
    longest = min(one.stop * blocks, np.iinfo(np.int64).max)
    if plan.size is None:
        return one._replace(stop=longest)
    if plan.size > longest:
        return index_limit(HOST, plan.size, width)  # which refuses it
    return checks.option_limit("indices", "size", plan.size)


def column_bytes(columns: Chunks, itemsize: int) -> int:
    """The bytes of a row within one block, at the least."""
    return itemsize * prod(1 if isnan(sizes[0]) else max(sizes) for sizes in columns)
