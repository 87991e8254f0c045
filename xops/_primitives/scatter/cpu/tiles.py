"""Pairs of indices and data in the form that kernels read: a table of runs of rows."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xops._backends.cpu import threads
from xops._backends.cpu.intrinsics import size_of
from xops._backends.cpu.jit import kernel
from xops._backends.device import Array
from xops._backends.tiling import split_range
from xops._primitives.scatter.cpu import headers, plain
from xops._primitives.scatter.cpu.copying import Form, form_of
from xops._primitives.scatter.portable import native

# A tile is a run of one pair's rows, described by a row of int64 with these columns: where its
# indices and rows start, the steps between rows and within one, how many rows there are, and the
# range of its indices, which a stitch fills in.
INDEX, SOURCE, ROW_STEP, ITEM_STEP, COUNT, LEAST, GREATEST = range(7)

# What may keep arrays from being read as they are: the first costs speed, the others a copy.
_SPACED_ITEMS, _UNFIT_INDICES, _UNFIT_DATA = 1, 2, 4

# The bytes to repack at a time: source and target should both stay in the L2 cache.
_REPACK_BYTES = 2**18


class Tiles(NamedTuple):
    """Work for another thread must refer to all of this: after Ctrl-C it outlives the call."""

    table: Array
    form: Form
    arrays: Any
    """What the table's addresses point into."""


class Tiler:
    """Cuts lists with the shapes and dtypes of these into tiles, with rows of `dtype`."""

    def __init__(
        self, indices: Sequence[Array], data: Sequence[Array], rows: int, dtype: Any
    ) -> None:
        dtypes, items = {index.dtype for index in indices}, prod(data[0].shape[indices[0].ndim :])
        index_dtype = native(indices[0].dtype) if len(dtypes) == 1 else np.dtype(np.int64)
        self.like: Any = index_dtype.type(0)
        """Gives kernels the type of the indices."""
        self.dtype = dtype
        self.unfit = _UNFIT_INDICES * (dtypes != {index_dtype})
        self.unfit |= _UNFIT_DATA * ({part.dtype for part in data} != {dtype})
        self.joins = rows * items < plain.SMALL_PART * len(data)
        self.forms = [form_of(items * dtype.itemsize, dtype.itemsize, one) for one in (False, True)]

    def cut(self, indices: Sequence[Array], data: Sequence[Array], tile: int) -> Tiles:
        """Tiles of up to `tile` rows, over these arrays or over copies of those that are unfit."""
        unfit, itemsize = self.unfit, self.dtype.itemsize
        while True:  # at most twice
            indices, data = tuple(indices), tuple(data)
            table, found = _cut(id(indices), id(data), len(data), tile, itemsize, self.like)
            if (unfit := unfit | found) <= _SPACED_ITEMS:
                return Tiles(table, self.forms[unfit], (indices, data))
            if self.joins:
                indices, data = plain.joined(indices, data, self.like.dtype, self.dtype)
            if unfit & _UNFIT_INDICES:
                indices = [_packed(index, self.like.dtype) for index in indices]
            if unfit & _UNFIT_DATA:
                data = [_packed(part, self.dtype) for part in data]
            unfit = 0


@kernel
def _cut(
    indices: int, data: int, pairs: int, tile: int, itemsize: int, like: Any
) -> tuple[Array, int]:
    """The tiles of two tuples of arrays, and what is amiss with their layouts."""
    t = amiss = 0
    for pair in range(pairs):
        index = headers.item(indices, pair)
        count, step, even = headers.line(index, 0, headers.rank(index), size_of(like))
        t += (count + tile - 1) // tile
        amiss |= _UNFIT_INDICES * (count > 0 and not (even and step == size_of(like)))
    tiles, t = np.empty((t, GREATEST + 1), np.int64), 0
    for pair in range(pairs):
        index, part = headers.item(indices, pair), headers.item(data, pair)
        shared = headers.rank(index)
        count, row_step, even_rows = headers.line(part, 0, shared, 0)
        _, item_step, even_items = headers.line(part, shared, headers.rank(part), itemsize)
        for first in range(0, count, tile):
            amiss |= _UNFIT_DATA * (not (even_rows and even_items))
            amiss |= _SPACED_ITEMS * (item_step != itemsize)
            tiles[t, INDEX] = headers.start(index) + first * size_of(like)
            tiles[t, SOURCE] = headers.start(part) + first * row_step
            tiles[t, ROW_STEP], tiles[t, ITEM_STEP] = row_step, item_step
            tiles[t, COUNT] = min(tile, count - first)
            t += 1
    return tiles, amiss


def _packed(array: Array, dtype: Any) -> Array:
    """`array` in `dtype` and C order. It is copied in cubes, which suit any order of its axes."""
    if array.nbytes <= _REPACK_BYTES or (array.dtype == dtype and array.flags.c_contiguous):
        return array.astype(dtype, order="C", copy=False)
    copy, box = np.empty(array.shape, dtype), list(array.shape)
    while prod(box) * dtype.itemsize > _REPACK_BYTES and max(box) > 1:
        box[box.index(max(box))] = (max(box) + 1) // 2
    boxes = list(product(*map(split_range, array.shape, box)))
    threads.parallel_map(lambda box: np.copyto(copy[box], array[box], "unsafe"), boxes)
    return copy
