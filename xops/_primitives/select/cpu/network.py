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

from xops._backends.cpu import simd
from xops._backends.cpu.jit import dense, helper
from xops._backends.cpu.lowering import I64, VECTOR_BYTES, Memory, Vector, call
from xops._backends.cpu.memory import aligned_empty
from xops._primitives.select.cpu.calling import vector_kernel
from xops._primitives.select.cpu.keys import (
    Coding,
    coding_of,
    load_first_keys,
    recode,
    recode_vector,
)
from xops._primitives.select.cpu.layout import Array, Lanes, Select
from xops._primitives.select.cpu.packing import packed_lanes
from xops._primitives.select.portable import Selected

# Two blocks fill half of the 32 vector registers that AVX-512 has.
BLOCK = 8
# So many blocks fit the first-level cache, and are best sorted before others are touched.
_CACHED_BLOCKS = 64
# The processor foresees no jump to the next row, so rows are asked for early: in runs of so many
# cache lines, which memory serves faster than single ones, and so many runs ahead.
_RUN = 8
_AHEAD = 2

_NO_NAN = np.zeros(1, bool)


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
def _pairs(bits: int) -> list[tuple[int, int]]:
    """The comparators for `2**bits` places, in rounds, so that few wait for the one before."""
    if 2**bits > _CACHED_BLOCKS:
        first, half = _pairs(bits - 1), 2 ** (bits - 1)
        return [*first, *((i + half, j + half) for i, j in first), *_merging(range(2**bits))]
    depths, rounds = [0] * 2**bits, []
    for i, j in _sorting(range(2**bits)):
        depths[i] = depths[j] = max(depths[i], depths[j]) + 1
        rounds.append((depths[i], i, j))
    return [(i, j) for _, i, j in sorted(rounds)]


@lru_cache(maxsize=64)
def _merges(blocks: int, wanted: frozenset[int]) -> Array:
    """The first rows of the blocks to merge, less the merges that reach no `wanted` block.

    Blocks past the end would hold the largest keys, and so stay as they are.
    """
    live, merges = set(wanted), []
    for i, j in reversed(_pairs((blocks - 1).bit_length())):
        if j < blocks and (i in live or j in live):
            live |= {i, j}
            merges.append((i, j))
    return BLOCK * np.array(merges[::-1], np.int64).reshape(-1, 2)


def stage(dtype: np.dtype[Any], length: int, ranks: Array) -> Select:
    """Selection in lanes of `length`. `ranks` has a column for each count from 0, or just one."""
    coding, width, blocks = coding_of(dtype), VECTOR_BYTES // dtype.itemsize, -(-length // BLOCK)
    wanted = np.flatnonzero(np.bincount(ranks.ravel() // BLOCK))
    merges = _merges(blocks, frozenset(wanted.tolist()))
    ranks, full = ranks.astype(np.int16, order="C"), np.array([length])

    def select(lanes: Lanes) -> Selected:
        bits, where = packed_lanes(lanes, across=True)
        number, rows = bits.shape[1], aligned_empty((blocks * BLOCK, width), bits.dtype)
        values = np.empty((len(ranks), number), dtype)
        count, has_nan = np.empty(number + width, np.int16), np.empty(number + width, bool)
        found = values.view(bits.dtype)
        if _select(bits, where, coding, ranks, merges, rows, found, count, has_nan):
            return Selected(values, full, _NO_NAN)
        return Selected(values, count[:number], has_nan[:number])

    return select


@helper
def _load(bits: Array, where: Array, at: int, n: int, coding: Coding, rows: Array) -> Any:
    """Put the keys of `n` lanes in `rows`. Return their counts, and the mask of those with NaN."""
    width, count, nans = simd.width(bits), simd.counters(bits), 0
    vector = at // width
    line, ahead = vector % _RUN * len(bits), (vector // _RUN + _AHEAD) * _RUN
    for row in range(len(bits)):
        simd.prefetch(bits, ((line + row) // _RUN, (ahead + (line + row) % _RUN) * width))
        wanted = where[np.uint64(row if len(where) > 1 else 0)]
        keys, counted, nan = load_first_keys(dense(bits[row]), dense(wanted), at, n, coding)
        simd.store(rows, (row, 0), keys)
        count, nans = simd.add_mask(count, counted), nans | nan
    return count, nans


@vector_kernel
def _select(
    bits: Array,
    where: Array,
    coding: Coding,
    ranks: Array,
    merges: Array,
    rows: Array,
    found: Array,
    count: Array,
    has_nan: Array,
) -> bool:
    """Fill the last three for the columns of `bits`, and return whether all values count."""
    (length, lanes), width, all_whole = bits.shape, simd.width(bits), True
    ranks, merges, count = dense(ranks), dense(merges), dense(count)
    rows, found = dense(rows), dense(found)
    for row in range(length, len(rows)):
        simd.store(rows, (row, 0), coding.left_out)
    for at in range(0, lanes, width):
        n = min(lanes - at, width)
        if n == width and not where.size:  # what is constant here makes this version the faster
            counts, nans = _load(bits, where[:1, :0], at, width, coding, rows)
        else:
            counts, nans = _load(bits, where, at, n, coding, rows)
        simd.store(count, at, counts)
        simd.store_mask(has_nan, at, nans, counts)
        whole = not (counts < length) & simd.first(n)
        all_whole &= whole
        for row in range(0, len(rows), BLOCK):
            _sort_block(rows, (row,))
        for merge in range(len(merges)):
            _merge_blocks(rows, (merges[merge, 0], merges[merge, 1]))
        last = ranks.shape[1] - 1
        for k in range(len(ranks)):
            if n == width and (whole or not last):
                chosen = simd.load(rows, (ranks[k, np.uint64(last)], 0), width)
                simd.store(found, (k, at), recode_vector(chosen, coding))
                continue
            for lane in range(n):
                rank = ranks[k, np.uint64(count[np.uint64(at + lane)] * (last > 0))]
                found[k, np.uint64(at + lane)] = recode(rows[np.uint64(rank), lane], coding)
    return all_whole
