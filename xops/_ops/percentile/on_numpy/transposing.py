"""A transposed copy, several times as fast as NumPy's."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from xops._backends.cpu.jit import helper
from xops._ops.percentile.on_numpy import simd
from xops._ops.percentile.on_numpy.calling import vector_kernel
from xops._ops.percentile.on_numpy.layout import Array
from xops._ops.percentile.on_numpy.lowering import I64, Memory, shuffle

SQUARE = 16
"""The side of what is transposed in registers."""
# A matrix too thin for that goes in strips, whose cache lines stay from one row to the next.
_STRIP = 128


@intrinsic
def _transpose_square(typing: Any, source: Any, target: Any, row: Any, column: Any) -> Any:
    """Copy the square at `source[row, column]` to `target[column, row]`."""
    kind = ir.VectorType(ir.IntType(source.dtype.bitwidth), SQUARE)
    half = SQUARE // 2
    zipped = [i // 2 + i % 2 * SQUARE for i in range(SQUARE)]

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        old = Memory(context, builder, source, args[0])
        new = Memory(context, builder, target, args[1])
        held = [old.load([builder.add(args[2], I64(i)), args[3]], kind) for i in range(SQUARE)]
        # Each round rotates the bits of an element's (row, column) by one.
        for _ in range(half.bit_length()):
            held = [
                shuffle(builder, held[i], held[i + half], [at + shift for at in zipped])
                for i in range(half)
                for shift in (0, half)
            ]
        for i, vector in enumerate(held):
            new.store([builder.add(args[3], I64(i)), args[2]], vector)

    return types.none(source, target, types.int64, types.int64), build


@helper
def _copy_strips(source: Array, target: Array) -> None:
    rows, columns = source.shape
    for start in range(0, columns, _STRIP):
        for row in range(rows):
            for column in range(start, min(start + _STRIP, columns)):
                target[row, np.uint64(column)] = source[row, np.uint64(column)]


@vector_kernel
def transpose(source: Array, target: Array) -> None:
    """`target[...] = source.T`, where the rows of both are contiguous."""
    rows, columns = source.shape
    if columns < SQUARE:
        _copy_strips(source.T, target)
    elif rows < SQUARE:
        _copy_strips(source, target.T)
    else:
        for row in range(0, rows, SQUARE):
            for column in range(0, columns, SQUARE):
                for ahead in range(row + SQUARE, row + 2 * SQUARE):
                    simd.prefetch(source, (ahead, column))
                # The last squares overlap their neighbours.
                at = min(row, rows - SQUARE), min(column, columns - SQUARE)
                _transpose_square(source, target, at[0], at[1])
