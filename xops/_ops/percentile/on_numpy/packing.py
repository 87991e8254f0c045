"""Pieces of any layout and byte order as what kernels read: rows of adjacent, native integers."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from xops._backends.cpu.jit import helper
from xops._ops.percentile.on_numpy.calling import dense, scratch, vector_kernel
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
    if len(bits) == 1 and bits.itemsize == 1 and 2 <= along <= 4:
        copy = scratch(bits.shape, bits.dtype)
        _copy_channel(as_strided(bits, ((bits.size - 1) * along + 1,), (1,)), along, copy[0])
        return copy
    return np.ascontiguousarray(bits)


@helper
def _copy_every(source: Array, step: int, target: Array) -> None:
    for i in range(len(target)):
        target[i] = source[np.uint64(i * step)]


@vector_kernel
def _copy_channel(source: Array, step: int, target: Array) -> None:
    """One channel of an 8-bit image, which NumPy copies slowly. Only a constant step vectorizes."""
    source, target = dense(source), dense(target)
    if step == 2:
        _copy_every(source, 2, target)
    elif step == 3:
        _copy_every(source, 3, target)
    else:
        _copy_every(source, 4, target)
