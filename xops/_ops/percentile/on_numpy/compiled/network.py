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

from xops._backends.cpu.jit import dense, helper
from xops._ops.percentile.on_numpy.compiled import simd
from xops._ops.percentile.on_numpy.compiled.calling import scratch, vector_kernel
from xops._ops.percentile.on_numpy.compiled.keys import Coding, load_keys, recode, recode_vector
from xops._ops.percentile.on_numpy.compiled.lowering import I64, VECTOR_BYTES, Memory, Vector, call
from xops._ops.percentile.on_numpy.layout import Array

# Two blocks fill half of the 32 vector registers that AVX-512 has.
BLOCK = 8
# The processor foresees no jump to the next row, so this many cache lines are asked for early.
_LINES_AHEAD = 64
# A tile of this size stays in the first-level cache. But memory serves narrow tiles slowly.
_TILE_BYTES = 2**14
_LEAST_VECTORS = 8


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


def pick(
    bits: Array, where: Array, coding: Coding, ranks: Array, found: Array
) -> tuple[Array | None, Array]:
    """Fill `found`, (k, lanes), with the values at `ranks` in each column of `bits`.

    `ranks` has a column for each count from 0 up, or one for all lanes. Return the lanes' counts
    (None if that one column served) and which have a NaN.
    """
    (length, lanes), width = bits.shape, VECTOR_BYTES // bits.itemsize
    vectors, blocks = -(-lanes // width), -(-length // BLOCK)
    at_once = min(vectors, max(_TILE_BYTES // (blocks * BLOCK * VECTOR_BYTES), _LEAST_VECTORS))
    keys = scratch((at_once, blocks * BLOCK, width), bits.dtype)
    count = np.zeros(vectors * width if ranks.shape[1] > 1 else 0, np.int16)
    has_nan = np.zeros(vectors * width, bool)
    uniform = _pick(bits, where, coding, ranks, found, _merges(blocks), keys, count, has_nan)
    return None if uniform else count[:lanes], has_nan[:lanes]


@vector_kernel
def _pick(
    bits: Array,
    where: Array,
    coding: Coding,
    ranks: Array,
    found: Array,
    merges: Array,
    keys: Array,
    count: Array,
    has_nan: Array,
) -> bool:
    """`keys` is a tile of shape (vectors, ranks, lanes in a vector)."""
    (length, lanes), width, all_uniform = bits.shape, simd.width(bits), True
    keys = dense(keys)
    for start in range(0, lanes, len(keys) * width):
        stop = min(start + len(keys) * width, lanes)
        vectors, total = (stop - start + width - 1) // width, 0
        ahead = _LINES_AHEAD // vectors + 1
        for row in range(length):
            line, wanted = bits[row], where[row if where.size else 0]
            tiles_ahead, row_ahead = divmod(row + ahead, length)
            for vector in range(vectors):
                at = start + vector * width
                simd.prefetch(bits, (row_ahead, at + tiles_ahead * (stop - start)))
                loaded, counted, nan = load_keys(line, wanted, at, coding)
                simd.store(keys, (vector, row, 0), loaded)
                simd.or_mask(has_nan, at, nan, loaded)
                if len(count):
                    simd.add_mask(count, at, counted, loaded)
                    total += simd.count(counted)
        uniform = not len(count) or total == length * (stop - start)
        all_uniform &= uniform
        for vector in range(vectors):
            rows, at = keys[vector], start + vector * width
            _sort(rows, length, merges, coding.left_out)
            for k in range(len(ranks)):
                if uniform and at + width <= lanes:
                    chosen = simd.load(rows, (ranks[k, ranks.shape[1] - 1], 0), width)
                    simd.store(found, (k, at), recode_vector(chosen, coding))
                    continue
                for lane in range(at, min(at + width, lanes)):
                    column = np.uint64(count[np.uint64(lane)] if len(count) else 0)
                    key = rows[np.uint64(ranks[k, column]), np.uint64(lane - at)]
                    found[k, np.uint64(lane)] = recode(key, coding)
    return all_uniform


@helper
def _sort(rows: Array, length: int, merges: Array, left_out: int) -> None:
    for row in range(length, len(rows)):
        simd.store(rows, (row, 0), left_out)
    for row in range(0, len(rows), BLOCK):
        _sort_block(rows, (row,))
    for merge in range(len(merges)):
        _merge_blocks(rows, (merges[merge, 0], merges[merge, 1]))
