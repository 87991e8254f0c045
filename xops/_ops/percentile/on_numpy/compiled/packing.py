"""Pieces of any layout and byte order as what kernels read: rows of adjacent, native integers."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from xops._ops.percentile.masks import unless
from xops._ops.percentile.on_numpy.compiled import copying
from xops._ops.percentile.on_numpy.compiled.calling import scratch
from xops._ops.percentile.on_numpy.compiled.keys import key_type, read_as
from xops._ops.percentile.on_numpy.layout import Array, Lanes, merged

_ALL = np.zeros((1, 0), np.int8)


def packed_lanes(lanes: Lanes, across: bool) -> tuple[Array, Array]:
    """The bits of `x`, and `where` or one empty row: a lane to a column if `across`, else a row."""
    x, where, kept, mask = lanes
    bits = _packer(x.shape, x.strides, x.dtype, kept, across)(x)
    if (where := unless(where, mask)) is None:
        return bits, _ALL
    return bits, _packer(where.shape, where.strides, where.dtype, kept, across)(where)


@lru_cache(maxsize=256)
def _packer(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any], kept: int, across: bool
) -> Callable[[Array], Array]:
    """What packs such an array: as a view if its rows are contiguous, else as a copy."""
    if dtype != (native := read_as(dtype)):
        return lambda array: packed_lanes(Lanes(array.astype(native), None, kept), across)[0]
    keys, matrix = key_type(dtype), (prod(shape[:kept]), prod(shape[kept:]))
    parts = merged(shape[:kept], strides[:kept]), merged(shape[kept:], strides[kept:])
    along = range(kept) if across else range(kept, len(shape))
    steps = [strides[axis] for axis in along if shape[axis] > 1]
    if max(map(len, parts)) <= 1 and steps[-1:] in ([], [dtype.itemsize]):
        if across:
            return lambda array: array.view(keys).reshape(matrix).T
        return lambda array: array.view(keys).reshape(matrix)

    # Each part becomes two axes. If it has more, NumPy copies the piece to merge them.
    four = tuple(size for part in parts for size in (prod(part[:-1]), prod(part[-1:])))
    order, matrix = ((2, 3, 0, 1), matrix[::-1]) if across else ((0, 1, 2, 3), matrix)

    def pack(array: Array) -> Array:
        source, target = array.view(keys).reshape(four).transpose(order), scratch(matrix, keys)
        copying.copy(source, target.reshape(source.shape))
        return target

    return pack
