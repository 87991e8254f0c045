"""Pieces of any layout and byte order as what kernels read: rows of adjacent, native integers."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from xops._backends.cpu.memory import CACHE_LINE, aligned_empty
from xops._backends.masked import exclude_masked
from xops._primitives.select.cpu import copying
from xops._primitives.select.cpu.keys import key_type, read_as
from xops._primitives.select.cpu.layout import Array, Lanes, merged

_ALL = np.zeros((1, 0), np.int8)


def packed_lanes(lanes: Lanes, across: bool, room: Array | None = None) -> tuple[Array, Array]:
    """The bits of `x`, and `where` or one empty row: a lane to a column if `across`, else a row.

    If `x` must be copied, that may be to the start of each row of `room`.
    """
    x, where, kept, mask = lanes
    bits = _packer(x.shape, x.strides, x.dtype, kept, across)(x, room)
    if (where := exclude_masked(where, mask)) is None:
        return bits, _ALL
    return bits, _packer(where.shape, where.strides, where.dtype, kept, across)(where, None)


@lru_cache(maxsize=256)
def _packer(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any], kept: int, across: bool
) -> Callable[[Array, Array | None], Array]:
    """What packs such an array: as a view if its rows are contiguous, else as a copy."""
    if dtype != (native := read_as(dtype)):
        return lambda x, room: packed_lanes(Lanes(x.astype(native), None, kept), across, room)[0]
    keys, matrix = key_type(dtype), (prod(shape[:kept]), prod(shape[kept:]))
    parts = merged(shape[:kept], strides[:kept]), merged(shape[kept:], strides[kept:])
    down, along = parts[::-1] if across else parts

    def view(array: Array, room: Array | None) -> Array:
        bits = array.view(keys).reshape(matrix)
        return bits.T if across else bits

    if len(down) <= 1 and [step for _, step in along] in ([], [keys.itemsize]):
        return view
    if max(len(down), len(along)) > 2:
        return lambda array, room: np.ascontiguousarray(view(array, room))

    # The copy is from four axes: two that run down the matrix, and two along it.
    down, along = ([(1, 0)] * (2 - len(part)) + part for part in (down, along))
    sizes, steps = zip(*down, *along, strict=True)
    order, kernel, size = copying.way_for(sizes, steps, keys.itemsize)
    turn = (2, 3, 0, 1) if across else (0, 1, 2, 3)
    given, turned = tuple(sizes[axis] for axis in turn), tuple(turn[axis] for axis in order)
    # Rows take an odd number of whole cache lines, lest they all fall in the same few cache sets.
    columns, line = prod(sizes[2:]), CACHE_LINE // keys.itemsize
    padded = prod(sizes[:2]), (-(-columns // line) | 1) * line

    def copy(array: Array, room: Array | None) -> Array:
        source = array.view(keys).reshape(given)
        target = (aligned_empty(padded, keys) if room is None else room)[:, :columns]
        kernel(source.transpose(turned), target.reshape(sizes).transpose(order), size)
        return target

    return copy
