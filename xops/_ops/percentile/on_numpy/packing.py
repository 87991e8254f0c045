"""Pieces of any layout and byte order as what kernels read: rows of adjacent, native integers."""

import numpy as np

from xops._ops.percentile.on_numpy import simd
from xops._ops.percentile.on_numpy.keys import key_type, scratch
from xops._ops.percentile.on_numpy.layout import Array, Lanes

_ALL = np.zeros((1, 0), np.int8)


def packed_lanes(lanes: Lanes, across: bool) -> tuple[Array, Array]:
    """The bits of `x`, and `where` or one empty row: a lane to a column if `across`, else a row."""

    def rows(array: Array) -> Array:
        matrix = lanes.matrix(array)
        return packed(matrix.T if across else matrix)

    return rows(lanes.x), _ALL if lanes.where is None else rows(lanes.where)


def packed(matrix: Array) -> Array:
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
        _transpose(packed(bits.T), copy)
        return copy
    return np.ascontiguousarray(bits)


@simd.vector_kernel
def _transpose(source: Array, target: Array) -> None:
    rows, columns = source.shape
    if columns < simd.SQUARE:
        for column in range(columns):
            for row in range(rows):
                target[column, row] = source[row, column]
    elif rows < simd.SQUARE:
        for row in range(rows):
            for column in range(columns):
                target[column, row] = source[row, column]
    else:
        for row in range(0, rows, simd.SQUARE):
            for column in range(0, columns, simd.SQUARE):
                for ahead in range(row + simd.SQUARE, row + 2 * simd.SQUARE):
                    simd.prefetch(source, (ahead, column))
                # The last squares overlap their neighbours.
                at = min(row, rows - simd.SQUARE), min(column, columns - simd.SQUARE)
                simd.transpose_square(source, target, at[0], at[1])
