"""Short lanes: a sorting network orders a vector's worth of them at once, with no branch.

The network is Batcher's odd-even merge sort (Knuth, TAOCP 5.3.4), over blocks of rows rather than
rows: each comparator merges two sorted blocks in registers, which saves most loads and stores.
"""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xops._ops.percentile.on_numpy import simd
from xops._ops.percentile.on_numpy.calling import scratch, vector_kernel
from xops._ops.percentile.on_numpy.keys import Coding, load_keys
from xops._ops.percentile.on_numpy.layout import Array
from xops._ops.percentile.on_numpy.lowering import I64, VECTOR_BYTES, Memory, Vector, call

# Two blocks fill half of the 32 vector registers that AVX-512 has.
BLOCK = 8
# The processor foresees no jump to the next row, so this many cache lines are asked for early.
_LINES_AHEAD = 64


def _merging(places: range) -> Iterator[tuple[int, int]]:
    """The comparators that merge the sorted halves of `places`, a power of two in number."""
    if len(places) == 2:
        yield places[0], places[1]
    else:
        yield from _merging(places[::2])
        yield from _merging(places[1::2])
        yield from zip(places[1:-1:2], places[2::2], strict=True)


def _sorting(places: range) -> Iterator[tuple[int, int]]:
    if half := len(places) // 2:
        yield from _sorting(places[:half])
        yield from _sorting(places[half:])
        yield from _merging(places)


def _in_registers(*pairs: tuple[int, int]) -> Any:
    """`run(rows, starts)`: load a block from each start, order each pair of rows, and store."""

    @intrinsic
    def run(typing: Any, rows: Any, starts: Any) -> Any:
        kind = Vector(rows.dtype).ir

        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            memory = Memory(context, builder, rows, args[0])
            places = [
                [builder.add(start, I64(step)), I64(0)]
                for start in cgutils.unpack_tuple(builder, args[1])
                for step in range(BLOCK)
            ]
            held = [memory.load(at, kind) for at in places]
            for i, j in pairs:
                both = kind, held[i], held[j]
                held[i], held[j] = call(builder, "smin", *both), call(builder, "smax", *both)
            for at, vector in zip(places, held, strict=True):
                memory.store(at, vector)

        return types.none(rows, starts), build

    return run


_sort_block = _in_registers(*_sorting(range(BLOCK)))
_merge_blocks = _in_registers(*_merging(range(2 * BLOCK)))


@cache
def _pairs(bits: int) -> Array:
    return np.array(list(_sorting(range(2**bits))), np.int64).reshape(-1, 2)


@lru_cache(maxsize=32)
def _merges(blocks: int) -> Array:
    """The first rows of the blocks to merge. Blocks past the end would hold the largest keys."""
    pairs = _pairs((blocks - 1).bit_length())
    return BLOCK * pairs[pairs[:, 1] < blocks]


def sort_columns(bits: Array, where: Array, coding: Coding) -> tuple[Array, Array, Array]:
    """Sorted keys of shape (vectors, ranks, lanes in a vector); each lane's count, and its NaNs."""
    (length, lanes), width = bits.shape, VECTOR_BYTES // bits.itemsize
    vectors, blocks = -(-lanes // width), -(-length // BLOCK)
    keys = scratch((vectors, blocks * BLOCK, width), bits.dtype)
    tallies = np.zeros((2, vectors * width), np.int16)
    _sort_columns(bits, where, coding, _merges(blocks), keys, tallies)
    return keys, tallies[0, :lanes], tallies[1, :lanes]


@vector_kernel
def _sort_columns(
    bits: Array, where: Array, coding: Coding, merges: Array, keys: Array, tallies: Array
) -> None:
    vectors, height, _ = keys.shape
    ahead = _LINES_AHEAD // vectors + 1
    for row in range(len(bits)):
        wanted = where[row if where.size else 0]
        for vector in range(vectors):
            at = vector * simd.width(bits)
            simd.prefetch(bits, (row + ahead, at))
            loaded, counted, nan = load_keys(bits[row], wanted, at, coding)
            simd.store(keys, (vector, row, 0), loaded)
            simd.add_mask(tallies, (0, at), counted, loaded)
            simd.add_mask(tallies, (1, at), nan, loaded)
    for vector in range(vectors):
        rows = keys[vector]
        for row in range(len(bits), height):
            simd.store(rows, (row, 0), coding.left_out)
        for row in range(0, height, BLOCK):
            _sort_block(rows, (row,))
        for merge in range(len(merges)):
            _merge_blocks(rows, (merges[merge, 0], merges[merge, 1]))
