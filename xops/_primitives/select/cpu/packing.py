"""Lanes of any layout and byte order as what kernels read: rows of adjacent, native integers."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from xops._backends.cpu.memory import CACHE_LINE, aligned_empty
from xops._backends.masked import exclude_masked
from xops._backends.strides import coalesce
from xops._backends.tiling import ceil_div
from xops._primitives.select.cpu import copying
from xops._primitives.select.cpu.keys import key_type
from xops._primitives.select.cpu.layout import Array, Lanes

NO_WHERE = np.zeros((1, 0), np.int8)
"""The `where` that leaves nothing out."""


def pack(lanes: Lanes, across: bool, buffer: Array | None = None) -> tuple[Array, Array]:
    """Return the bits of `x`, and `where` or one empty row: a lane to a column if `across`.

    Otherwise a lane is a row. If `x` must be copied, that may be to the start of `buffer`'s rows.
    """
    x, where, kept, mask = lanes
    if not x.dtype.isnative:
        x = x.astype(x.dtype.newbyteorder("="))
    bits = _packer(x.shape, x.strides, x.dtype, kept, across)(x, buffer)
    if (where := exclude_masked(where, mask)) is None:
        return bits, NO_WHERE
    return bits, _packer(where.shape, where.strides, where.dtype, kept, across)(where, None)


@lru_cache(maxsize=256)
def _packer(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any], kept: int, across: bool
) -> Callable[[Array, Array | None], Array]:
    """Return what packs such an array: as a view if its rows are contiguous, else as a copy."""
    integers, matrix = key_type(dtype), (prod(shape[:kept]), prod(shape[kept:]))
    down, along = (
        [(size, stride) for size, (stride,) in coalesce(shape[axes], strides[axes])]
        for axes in (slice(kept), slice(kept, None))
    )
    if across:
        down, along = along, down

    def view(array: Array, buffer: Array | None) -> Array:
        bits = array.view(integers).reshape(matrix)
        return bits.T if across else bits

    if len(down) <= 1 and [stride for _, stride in along] in ([], [integers.itemsize]):
        return view
    if max(len(down), len(along)) > 2:
        return lambda array, buffer: np.ascontiguousarray(view(array, buffer))

    # The copy is from four axes: two that run down the matrix, and two along it.
    down, along = ([(1, 0)] * (2 - len(axes)) + axes for axes in (down, along))
    sizes, steps = zip(*down, *along, strict=True)
    order, kernel, size = copying.plan_copy(sizes, steps, integers.itemsize)
    source_axes = (2, 3, 0, 1) if across else (0, 1, 2, 3)
    source_shape = tuple(sizes[axis] for axis in source_axes)
    source_order = tuple(source_axes[axis] for axis in order)
    # Rows take an odd number of whole cache lines, lest they all fall in the same few cache sets.
    columns, line = prod(sizes[2:]), CACHE_LINE // integers.itemsize
    padded = prod(sizes[:2]), (ceil_div(columns, line) | 1) * line

    def copy(array: Array, buffer: Array | None) -> Array:
        source = array.view(integers).reshape(source_shape).transpose(source_order)
        target = (aligned_empty(padded, integers) if buffer is None else buffer)[:, :columns]
        kernel(source, target.reshape(sizes).transpose(order), size)
        return target

    return copy
