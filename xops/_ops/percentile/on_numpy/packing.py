"""Pieces of any layout and byte order as what kernels read: rows of adjacent, native integers."""

import numpy as np

from xops._ops.percentile.on_numpy.calling import scratch
from xops._ops.percentile.on_numpy.keys import key_type
from xops._ops.percentile.on_numpy.layout import Array, Lanes
from xops._ops.percentile.on_numpy.transposing import transpose

_ALL = np.zeros((1, 0), np.int8)


def packed_lanes(lanes: Lanes, across: bool) -> tuple[Array, Array]:
    """The bits of `x`, and `where` or one empty row: a lane to a column if `across`, else a row."""

    def rows(array: Array) -> Array:
        matrix = lanes.matrix(array)
        return _packed(matrix.T if across else matrix)

    return rows(lanes.x), _ALL if lanes.where is None else rows(lanes.where)


def _packed(matrix: Array) -> Array:
    """The bits of `matrix` with contiguous rows: a view if it has them, else a copy."""
    if not matrix.dtype.isnative:
        swapped = matrix.view(key_type(matrix.dtype).newbyteorder())
        matrix = swapped.astype(key_type(matrix.dtype))
    bits = matrix.view(key_type(matrix.dtype))
    down, along = bits.strides
    if along == bits.itemsize:
        return bits
    if 0 < abs(down) < abs(along) and min(bits.shape) > 1:
        copy = scratch(bits.shape, bits.dtype)
        transpose(_packed(bits.T), copy)
        return copy
    return np.ascontiguousarray(bits)
