"""The compiled equivalents of the primitives that sort."""

from collections.abc import Callable

import numpy as np

from xops._backends.cpu import simd, threads
from xops._backends.cpu.jit import dense
from xops._backends.cpu.memory import aligned_empty
from xops._backends.device import Array
from xops._backends.tiling import split_range
from xops._primitives.select.cpu.keys import (
    Coding,
    coding_of,
    empty_rows,
    encode,
    key_type,
    load_keys,
)
from xops._primitives.select.cpu.layout import Lanes
from xops._primitives.select.cpu.packing import pack
from xops._primitives.select.cpu.plain import sort_type
from xops._primitives.select.cpu.quickselect import fastest_pick
from xops._primitives.select.portable import Selected
from xops._primitives.sort.cpu.driver import has_words
from xops._primitives.sort.cpu.words import PIECE, end_of_run, key_of, sort_words
from xops._primitives.sort.portable import Ties

# A kernel compares so many bounds with every value in the time that a sort takes.
_FEW_BOUNDS = 16
_FLOAT64 = np.dtype(np.float64)


def as_bits(rows: Array, where: Array | None, buffer: Array | None = None) -> tuple[Array, Array]:
    """Return `pack` of a matrix with a lane to a row. All that is true becomes the same byte."""
    plain = rows.view(np.uint8) != 0 if rows.dtype == bool else rows
    return pack(Lanes(plain, where, 1), across=False, buffer=buffer)


def argsort(rows: Array, out: Array) -> Array:
    """Return the order of each row, with NaN last, in `out` if it can be."""
    if not has_words(rows):
        return np.argsort(rows)
    return sort_words(*as_bits(rows, None), coding_of(rows.dtype), out).to_order()


def rank(rows: Array, where: Array | None, ties: Ties) -> Array:
    """Do `rank_rows`."""
    words, position_bits, count, pieces = sort_words(*as_bits(rows, where), coding_of(rows.dtype))
    ranks, weights = aligned_empty(rows.shape, _FLOAT64), Ties(*map(float, ties))
    threads.parallel_map(
        lambda piece: _scatter_ranks(words, position_bits, count, *piece, weights, ranks),
        [(0, rows.shape[1])] if ties.distinct else pieces,
    )
    return ranks


def share(rows: Array, where: Array | None, bounds: Array) -> Array:
    """Do `share_at_most`."""
    coding, (limits, _) = coding_of(rows.dtype), as_bits(bounds, None)
    if bounds.shape[1] <= _FEW_BOUNDS:

        def count_in(cut: slice) -> Array:
            counts = np.empty((len(rows), bounds.shape[1] + 1), np.int64)
            part = as_bits(rows[:, cut], None if where is None else where[:, cut])
            _count_at_most(*part, limits, coding, counts)
            return counts

        counts = np.sum(threads.parallel_map(count_in, split_range(rows.shape[1], PIECE)), axis=0)
        return np.where(bounds == bounds, counts[:, :-1] / counts[:, -1:], np.nan)

    keys, count, _ = _encode(rows, where)
    levels, shares = _search_tree(keys, rows.shape[1]), aligned_empty(bounds.shape, _FLOAT64)

    def search(cut: slice) -> None:
        at_most = np.zeros((len(rows), cut.stop - cut.start), np.int64)
        for level, length in levels:
            _descend(limits[:, cut], coding, level, length, at_most)
        _divide(limits[:, cut], coding, at_most, count, shares[:, cut])

    threads.parallel_map(search, split_range(bounds.shape[1], PIECE))
    return shares


def _search_tree(keys: Array, length: int) -> list[tuple[Array, int]]:
    """Sort rows of keys, and return the levels of their B-trees from the root, with their lengths.

    A level holds the last key of each node of the next. One comparison of vectors searches a node.
    """
    ordered = keys[:, :length].astype(sort_type(keys.dtype), copy=False)
    ordered.sort()
    levels: list[tuple[Array, int]] = []
    fan_out = simd.unrolled_size(keys.itemsize)
    while length := ordered.shape[1]:
        level = empty_rows(len(keys), length, keys.dtype) if levels else keys
        level[:, :length], level[:, length:] = ordered, np.iinfo(keys.dtype).max
        levels.append((level, length))
        ordered = level[:, fan_out - 1 : length : fan_out]
    return levels[::-1]


def select(rows: Array, where: Array | None, ranks: Callable[[Array], Array]) -> Selected:
    """Do `select_each`."""
    keys, count, has_nan = _encode(rows, where)
    wanted, length = ranks(count), rows.shape[1]
    values = np.empty((len(wanted), len(rows)), rows.dtype.newbyteorder("="))
    pick = fastest_pick(values.dtype, length, len(wanted))
    pick(keys, length, wanted, coding_of(rows.dtype), values.view(keys.dtype))
    return Selected(values, count, has_nan)


def _encode(rows: Array, where: Array | None) -> tuple[Array, Array, Array]:
    keys = empty_rows(len(rows), rows.shape[1], key_type(rows.dtype))
    return encode(*as_bits(rows, where, keys), coding_of(rows.dtype), keys)


@simd.kernel
def _scatter_ranks(
    words: Array, position_bits: int, count: Array, first: int, last: int, ties: Ties, ranks: Array
) -> None:
    positions = (1 << position_bits) - 1
    for lane in range(len(words)):
        ordered, target = dense(words[lane]), dense(ranks[lane])
        start, end, distinct = first, min(last, count[lane]), 0
        while start < end:
            stop, distinct = end_of_run(ordered, start, end, position_bits), distinct + 1
            rank = ties.first * (start + 1) + ties.last * stop + ties.distinct * distinct
            while start < stop:
                position, start = ordered[np.uint64(start)] & positions, start + 1
                target[np.uint64(position)] = rank + ties.own * start
        for at in range(start, last):
            target[np.uint64(ordered[np.uint64(at)] & positions)] = np.nan


@simd.kernel
def _count_at_most(bits: Array, where: Array, bounds: Array, coding: Coding, counts: Array) -> None:
    """Count each row's values up to each of its bounds, and in the last column all of them."""
    for lane in range(len(bits)):
        row, wanted = dense(bits[lane]), dense(where[lane if where.size else 0])
        for column in range(bounds.shape[1]):
            limit, at_most, total = key_of(bounds[lane, column], coding), 0, 0
            for at in range(0, len(row), simd.width(bits)):
                keys, counted, _ = load_keys(row, wanted, at, coding)
                at_most += simd.count((keys <= limit) & counted)
                total += simd.count(counted)
            counts[lane, column], counts[lane, bounds.shape[1]] = at_most, total


@simd.kernel
def _descend(bounds: Array, coding: Coding, level: Array, length: int, at_most: Array) -> None:
    """Turn how many keys of a level are at most each bound into how many of the next one are."""
    fan_out = simd.unrolled_width(level)
    for lane in range(len(bounds)):
        row, keys, counts = dense(bounds[lane]), dense(level[lane]), dense(at_most[lane])
        for at in range(len(row)):
            start = counts[at] * fan_out
            node = simd.load_unrolled(keys, np.uint64(start), fan_out)
            counts[at] = min(start + simd.count(node <= key_of(row[at], coding)), length)


@simd.kernel
def _divide(bounds: Array, coding: Coding, at_most: Array, count: Array, shares: Array) -> None:
    for lane in range(len(bounds)):
        row, counts, target = dense(bounds[lane]), dense(at_most[lane]), dense(shares[lane])
        total = count[lane if len(count) > 1 else 0]
        for at in range(len(row)):
            is_number = coding.least <= key_of(row[at], coding) <= coding.greatest
            target[at] = min(counts[at], total) / total if is_number else np.nan
