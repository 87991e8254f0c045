"""A weighted lane that is too long to copy, read three times, a tile at a time.

The first read surveys the weights and samples the values. The second sums the weights into
buckets of values, which the sample makes about equally full. The third keeps the few buckets in
which a target falls.
"""

from functools import partial, reduce
from math import isqrt
from operator import iadd
from threading import get_ident
from typing import Any

import numpy as np

from xops._backends.cpu import simd, threads
from xops._backends.cpu.jit import dense, helper
from xops._backends.device import HOST
from xops._backends.tiling import split_shape
from xops._primitives.select.cpu.calling import vector_kernel
from xops._primitives.select.cpu.keys import Coding, recode
from xops._primitives.select.cpu.layout import Array, Index
from xops._primitives.select.portable import Selected
from xops._primitives.weighted import portable
from xops._primitives.weighted.cpu import cells, quickselect, weighing
from xops._primitives.weighted.cpu.vectors import WIDTH
from xops._primitives.weighted.fixed_point import FixedPoint
from xops._primitives.weighted.portable import WeightedQuery

Tile = tuple[Array, Array, Array, Coding, bool, Array]
"""The operands, `skip_nan`, and rows for `weighing` to fill."""

# Values to a call of a kernel: copies of them stay in the cache, yet dwarf the cost of the call.
_TILE = 2**16
# Values that a kernel holds at a time, in the first-level cache.
_RUN = 512
# About this many values are sampled. More even the buckets out, but take time to sort.
_SAMPLE = 4096
# Keys that were kept are looked up by so many bits of a hash, so that ties take no memory.
_HASH_BITS = 12
_GOLDEN = 0x1E3779B97F4A7C15  # 2**64 over the golden ratio, less its sign bit


def select(
    query: WeightedQuery, form: FixedPoint, x: Array, where: Array | None, weights: Array
) -> Selected:
    """Selection in the one lane that the arrays hold. Their axes come by falling step."""
    tiles, axes, q = split_shape(x.shape, _TILE), tuple(range(x.ndim)), query.fractions
    wide, step = weighing.wide_type(x.dtype), x.size // _SAMPLE | 1

    def tile_at(box: Index) -> Tile:
        cut = x[box], None if where is None else where[box], weights[box]
        rows = np.empty((1 + form.places, _RUN + WIDTH), np.int64)
        return *weighing.operands(axes, *cut), query.skip_nan, rows

    def look_over(box: Index) -> tuple[Any, ...]:
        sample = np.empty(_TILE // step + 1, np.int64)
        size, *survey = _look_over(*tile_at(box), step, sample)
        return sample[:size], *survey

    samples, counts, nans, leasts, mosts = zip(*threads.parallel_map(look_over, tiles), strict=True)
    bounds = min(leasts), max(mosts)
    portable.check_bounds(*np.array(bounds).view(np.float64))
    census = np.array([sum(counts)]), np.array([any(nans)])
    if not any(counts):
        return Selected(np.zeros((len(q), 1), wide), *census)

    # So many buckets take about as much memory as the values in those that are kept.
    size = min(2 * isqrt(len(q) * x.size), x.size // 8)
    cuts, size = cells.lay_out(np.concatenate(samples), size)
    of_thread: dict[int, Array] = {}

    def tally(box: Index) -> None:
        if get_ident() not in of_thread:
            of_thread[get_ident()] = np.zeros((size + 1, form.places), np.int64)
        _tally(*tile_at(box), *bounds, form.bits, cuts, of_thread[get_ident()][1:])

    threads.parallel_map(tally, tiles)
    wanted, targets = _aim(form, reduce(iadd, of_thread.values()), q)
    span = cells.span_of(cuts, wanted.nonzero()[0])
    of_thread.clear()

    def keep(box: Index) -> Array:
        kept, seen = np.empty((_TILE, 1 + form.places), np.int64), np.zeros(2**_HASH_BITS, np.int32)
        size = _keep(*tile_at(box), *bounds, form.bits, cuts, span, wanted, seen, kept)
        return kept[:size].copy()

    kept = np.concatenate(threads.parallel_map(keep, tiles)).T[:, None]
    reach = quickselect.reach if form.places == 2 else partial(portable.reach, HOST)
    return Selected(reach(form, kept[0].view(wide), kept[1:], targets), *census)


def _aim(form: FixedPoint, sums: Array, q: tuple[float, ...]) -> tuple[Array, Array]:
    """The buckets to keep, and the targets among them. `sums` has a row of zeros, then theirs."""
    before = sums.cumsum(axis=0, out=sums)
    targets = form.targets(HOST, before[-1:].T, q)
    homes, wanted = np.empty(len(q), np.int64), np.zeros(len(sums) - 1, bool)
    _find_homes(before[1:], targets[..., 0], form.bits, homes)
    wanted[homes] = True
    (kept,) = wanted.nonzero()
    passed_over = before[kept + 1] - (before[kept + 1] - before[kept]).cumsum(axis=0)
    return wanted, targets - passed_over[kept.searchsorted(homes)].T[..., None]


@vector_kernel
def _find_homes(upto: Array, targets: Array, bits: int, homes: Array) -> None:
    """By bisection, the first bucket whose running sum reaches each target."""
    for row in range(len(homes)):
        low, high = 0, len(upto) - 1
        while low < high:
            middle, gap = (low + high) // 2, 0
            for place in range(len(targets) - 1, -1, -1):
                gap = upto[middle, place] - targets[place, row] + (gap >> bits)
            low, high = (low, middle) if gap >= 0 else (middle + 1, high)
        homes[row] = low


@helper
def _read_run(tile: Tile, start: int) -> tuple[int, bool, int, int]:
    values, where, weights, coding, skip_nan, rows = tile
    stop = start + _RUN
    run = values[0, start:stop], where[0, start:stop], weights[0, start:stop]
    return weighing.survey(run[0], run[1], run[2], coding, skip_nan, rows)


@vector_kernel
def _look_over(
    values: Array,
    where: Array,
    weights: Array,
    coding: Coding,
    skip_nan: bool,
    rows: Array,
    step: int,
    sample: Array,
) -> tuple[int, int, bool, int, int]:
    """Sample the keys that weigh. Return their number, and the survey."""
    tile = values, where, weights, coding, skip_nan, rows
    size = count = at = most = 0
    least, has_nan = weighing.INFINITY, False
    for start in range(0, values.size, _RUN):
        counted, nan, low, high = _read_run(tile, start)
        count, has_nan = count + counted, has_nan | nan
        least, most = min(least, low), max(most, high)
        while at < min(start + _RUN, values.size):
            sample[size] = rows[0, at - start]
            size, at = size + (rows[1, at - start] > 0), at + step
    return size, count, has_nan, least, most


@vector_kernel
def _tally(
    values: Array,
    where: Array,
    weights: Array,
    coding: Coding,
    skip_nan: bool,
    rows: Array,
    least: int,
    most: int,
    bits: int,
    cuts: Array,
    sums: Array,
) -> None:
    """Add each value's digits to its bucket's row of `sums`."""
    tile = values, where, weights, coding, skip_nan, rows
    held, sums = dense(rows), dense(sums)
    for start in range(0, values.size, _RUN):
        n = min(_RUN, values.size - start)
        _read_run(tile, start)
        weighing.split(rows, n, least, most, bits, len(rows) - 1)
        for at in range(0, n, WIDTH):
            simd.prefetch(values, (0, start + _RUN + at))
            simd.prefetch(weights, (0, start + _RUN + at))
            simd.store(held, (0, at), cells.buckets_of(cuts, simd.load(held, (0, at), WIDTH)))
        for place in range(len(rows) - 1):
            for at in range(n):
                sums[np.uint64(held[0, at]), place] += held[1 + place, at]


@vector_kernel
def _keep(
    values: Array,
    where: Array,
    weights: Array,
    coding: Coding,
    skip_nan: bool,
    rows: Array,
    least: int,
    most: int,
    bits: int,
    cuts: Array,
    span: tuple[int, int],
    wanted: Array,
    seen: Array,
    kept: Array,
) -> int:
    """Give each value in a wanted bucket a row of `kept`: its bits, then its digits."""
    tile = values, where, weights, coding, skip_nan, rows
    held, size = dense(rows), 0
    for start in range(0, values.size, _RUN):
        _read_run(tile, start)
        n = _sift(held, min(_RUN, values.size - start), cuts, span, dense(wanted))
        weighing.split(held, n, least, most, bits, len(rows) - 1)
        for at in range(_merge_if_tied(held, n)):
            value = recode(held[0, at], coding)
            slot = np.uint64(value * _GOLDEN) >> np.uint64(64 - _HASH_BITS)
            if not size or kept[seen[slot], 0] != value:
                kept[size], seen[slot] = 0, size
                kept[size, 0] = value
                size += 1
            for place in range(1, len(rows)):
                kept[seen[slot], place] += held[place, at]
    return size


@helper
def _merge_if_tied(rows: Array, n: int) -> int:
    """Sum `n` values into one if all are equal, as merging them singly is slow. Return how many."""
    ties = 0
    for at in range(n):
        ties += rows[0, at] == rows[0, 0]
    if ties < max(n, 1):
        return n
    for place in range(1, len(rows)):
        total = 0
        for at in range(n):
            total += rows[place, at]
        rows[place, 0] = total
    return 1


@helper
def _sift(rows: Array, length: int, cuts: Array, span: tuple[int, int], wanted: Array) -> int:
    """Move the keys and weights of wanted buckets to the front, and return how many they are."""
    near = 0
    for at in range(0, length, WIDTH):  # most are in no cell of the `span`, which is soon seen
        keys, weights = simd.load(rows, (0, at), WIDTH), simd.load(rows, (1, at), WIDTH)
        cell = cells.cells_of(cuts, keys)
        taken = (cell > span[0] - 1) & (cell <= span[1]) & simd.first(length - at)
        simd.store(rows, (0, near), simd.compress(taken, keys))
        simd.store(rows, (1, near), simd.compress(taken, weights))
        near += simd.count(taken)
    for at in range(0, near, WIDTH):
        simd.store(rows, (2, at), cells.buckets_of(cuts, simd.load(rows, (0, at), WIDTH)))
    n = 0
    for at in range(near):
        rows[0, np.uint64(n)], rows[1, np.uint64(n)] = rows[0, at], rows[1, at]
        n += wanted[np.uint64(rows[2, at])]
    return n
