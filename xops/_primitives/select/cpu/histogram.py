"""A long lane with any number of ranks, in a few reads and with no luck needed.

A pass sorts the keys into bins of equal width, and notes each bin's count and its least and
greatest key. A bin that holds a rank is done if those two are equal; the next pass divides the
others, and reads past all else. Once they hold little, a last pass keeps it.

If another thread writes to the lane, the passes disagree. Keys outside a divided bin's range are
then dropped, and ranks clipped, so that the search still ends, at some value.
"""

from typing import NamedTuple

import numpy as np

from xops._backends.cpu import simd, threads
from xops._backends.cpu.jit import dense, helper
from xops._backends.cpu.memory import aligned_empty
from xops._backends.device import HOST
from xops._primitives.select.cpu import counting, passes
from xops._primitives.select.cpu.keys import (
    PADDING,
    PREFETCH_BYTES,
    Coding,
    coding_of,
    key_type,
    load_keys,
)
from xops._primitives.select.cpu.layout import Array, Lanes
from xops._primitives.select.keys import from_keys
from xops._primitives.select.portable import Ranks, Selected

# More bins save passes, but leave the second-level cache. Each thread has its own, so that
# many threads on a small lane get fewer.
_MOST_BINS = 2**15
_LEAST_BINS = 2**12
_LANE_BYTES_PER_BIN = 2**9
# Each pass narrows a bin by at least this, which bounds the passes for any data.
_LEAST_DIVISION = 16
# The share of a lane that the last pass may keep. It is held twice for a moment.
_MOST_KEPT = 0.04
# Enough to see where most keys lie.
_SAMPLE = 2**11
# The root's bins for keys below the sample, in its gap and above it, and one for rounding.
_EXTRA_BINS = 4
# Keys go through the levels in tiles of so many, which stay in the first-level cache.
_TILE = 2**9

# The columns of a table of bins, and of the bins that have been divided.
_COUNT, _LEAST, _GREATEST = 0, 1, 2
_LOW, _SPAN, _SHIFT, _FIRST = 0, 1, 2, 3
_NO_BINS = np.zeros((0, 3), np.int64)


class _Root(NamedTuple):
    """The first pass's bins: they span the sample, but for its widest gap, which is one bin.

    Among floats of both signs, that is the nine tenths of all keys that stand for next to zero.
    """

    low: int
    gap_low: int
    gap_high: int
    high: int
    shift: int
    """A bin's width is two to this power."""


class _Tree(NamedTuple):
    """Bins of bins. Each pass adds a level, whose bins are numbered after all others."""

    root: _Root
    divided: Array
    """For each bin that has been divided: its least key, its span, its shift and its first bin."""
    rows: Array
    """For each bin above the last level, its row in `divided`, or -1 if it holds no rank."""
    depth: int


def select(lane: Lanes, ranks: Ranks) -> Selected:
    """Select in one lane."""
    dtype = lane.dtype
    keys, count, has_nan = (counting.find_keys if dtype.itemsize <= 2 else _find_keys)(lane, ranks)
    values = from_keys(HOST, keys.astype(key_type(dtype)), dtype)
    return Selected(values[:, None], np.array([count]), np.array([has_nan]))


def _find_keys(lane: Lanes, ranks: Ranks) -> tuple[Array, int, bool]:
    """Return the keys at the ranks, how many count, and whether one was NaN."""
    affordable = lane.x.nbytes // (_LANE_BYTES_PER_BIN * threads.available())
    size = min(max(affordable, _LEAST_BINS), _MOST_BINS)
    sample, sampled = passes.sample(lane, min(_SAMPLE, lane.length))
    root = _root_for(sample[0, : sampled[0]], size)
    tree = _Tree(root, np.zeros((0, 4), np.int64), np.zeros(0, np.int32), 0)
    (counts, least, greatest), count, has_nan = _tally(lane, tree, size)
    at = ranks(np.array([count]))[:, 0]
    keys, sought = np.empty(len(at), np.int64), np.arange(len(at))
    while True:
        # `at` is the rank of each key still sought, among those that the last pass tallied.
        stops = np.cumsum(counts)
        target = stops[:-1].searchsorted(at, "right")
        keys[sought] = least[target]
        is_mixed = least[target] < greatest[target]
        if not is_mixed.any():
            return keys, count, has_nan
        sought, target = sought[is_mixed], target[is_mixed]
        bins, number = np.unique(target, return_inverse=True)
        at = at[is_mixed] - stops[target] + np.cumsum(counts[bins])[number]
        division = max(size // len(bins), _LEAST_DIVISION)
        tree = _divide(tree, len(counts), bins, least[bins], greatest[bins], division)
        if counts[bins].sum() <= _MOST_KEPT * lane.length:
            if len(kept := _keep(lane, tree)):
                keys[sought] = kept.take(at, mode="clip")
            return keys, count, has_nan
        (counts, least, greatest), _, _ = _tally(lane, tree, division * len(bins))


def _root_for(sample: Array, size: int) -> _Root:
    """Return at most `size` bins for the keys of a sorted sample."""
    keys = np.pad(sample.astype(np.int64), 1, "edge" if len(sample) else "constant")
    widest = int(np.diff(keys).view(np.uint64).argmax())
    low, gap_low, gap_high, high = keys.take([0, widest, widest + 1, -1]).tolist()
    span = (gap_low - low) + (high - gap_high)
    return _Root(low, gap_low, gap_high, high, (span // (size - _EXTRA_BINS)).bit_length())


def _divide(tree: _Tree, size: int, bins: Array, low: Array, high: Array, division: int) -> _Tree:
    """Divide `bins`, among the `size` of the last level, given their least and greatest keys."""
    rows, spans = np.full(size, -1, np.int32), high - low
    rows[bins] = len(tree.divided) + np.arange(len(bins))
    shifts = [(span // division).bit_length() for span in spans.view(np.uint64).tolist()]
    firsts = len(tree.rows) + size + division * np.arange(len(bins))
    divided = np.concatenate([tree.divided, np.stack([low, spans, shifts, firsts], axis=1)])
    return _Tree(tree.root, divided, np.concatenate([tree.rows, rows]), tree.depth + 1)


def _tally(lane: Lanes, tree: _Tree, size: int) -> tuple[Array, int, bool]:
    """Return the last level's counts, least keys and greatest keys, and the lane's totals."""
    limits = np.iinfo(np.int64)
    table, tables = threads.per_thread(lambda: np.tile([0, limits.max, limits.min], (size, 1)))
    coding = coding_of(lane.dtype)
    totals = passes.read(lane, lambda bits, where: _descend(bits, where, coding, tree, table()))
    _, counts, nans = zip(*totals, strict=True)
    bins, *others = tables.values()
    for other in others:
        for column, combine in (_COUNT, np.add), (_LEAST, np.minimum), (_GREATEST, np.maximum):
            combine(bins[:, column], other[:, column], out=bins[:, column])
    return bins.T, sum(counts), any(nans)


def _keep(lane: Lanes, tree: _Tree) -> Array:
    """Return the keys that reach the last level, sorted."""
    coding = coding_of(lane.dtype)

    def visit(bits: Array, where: Array) -> Array:
        return _descend(bits, where, coding, tree, _NO_BINS)[0].copy()

    kept = np.concatenate(passes.read(lane, visit, copies=True))
    kept.sort()
    return kept


def _descend(
    bits: Array, where: Array, coding: Coding, tree: _Tree, bins: Array
) -> tuple[Array, int, bool]:
    """Tally a segment's keys that reach the last level in `bins`, or if there are none, keep them.

    Return what was kept, how many keys count, and whether one was NaN.
    """
    tiles = aligned_empty((2, _TILE + PADDING), bits.dtype)
    kept = np.empty(0 if len(bins) else bits.size, bits.dtype)
    size, count, has_nan = _descend_tiles(bits[0], where[0], coding, *tree, bins, kept, tiles)
    return kept[:size], count, has_nan


@helper
def _add_to_bin(bins: Array, number: int, count: int, least: int, greatest: int) -> None:
    at = np.uint64(number)
    bins[at, _COUNT] += count
    if least < bins[at, _LEAST] or greatest > bins[at, _GREATEST]:  # seldom true
        bins[at, _LEAST] = min(bins[at, _LEAST], least)
        bins[at, _GREATEST] = max(bins[at, _GREATEST], greatest)


@simd.kernel
def _descend_tiles(
    bits: Array,
    where: Array,
    coding: Coding,
    root: _Root,
    divided: Array,
    rows: Array,
    depth: int,
    bins: Array,
    kept: Array,
    tiles: Array,
) -> tuple[int, int, bool]:
    """Run `_descend`, with a tile's keys and the numbers of their bins in the rows of `tiles`."""
    bits, where, tile, numbers = dense(bits), dense(where), dense(tiles[0]), dense(tiles[1])
    divided, rows, bins, kept = dense(divided), dense(rows), dense(bins), dense(kept)
    width, size, count, nans = simd.width(bits), 0, 0, 0
    for start in range(0, len(bits), _TILE):
        n = min(_TILE, len(bits) - start)
        for at in range(0, n, width):
            simd.prefetch(bits, start + at + PREFETCH_BYTES // simd.itemsize(bits))
            vector, counted, nan = load_keys(bits, where, start + at, coding)
            count += simd.count(counted)
            nans |= nan
            clamped = simd.minimum(simd.maximum(vector, root.low), root.high)
            below_gap = simd.minimum(clamped, root.gap_low) - root.low
            above_gap = simd.maximum(clamped, root.gap_high) - root.gap_high
            number = simd.shift_unsigned(below_gap + above_gap, root.shift)
            # What lies outside the sample or in its gap has bins to itself, and spoils no tie.
            number = simd.add_mask(number, ~(vector < root.low))
            number = simd.add_mask(number, vector > root.gap_low)
            number = simd.add_mask(number, ~(vector < root.gap_high))
            simd.store(numbers, at, simd.add_mask(number, vector > root.high))
            simd.store(tile, at, vector)
        # In sorted, smooth or constant data, a tile often has one bin, and is dealt with at once.
        if n == _TILE and numbers[0] == numbers[n - 1]:
            least, greatest, others = simd.full(bits, tile[0]), simd.full(bits, tile[0]), 0
            for at in range(0, n, width):
                vector = simd.load(tile, at, PADDING)
                least, greatest = simd.minimum(least, vector), simd.maximum(greatest, vector)
                others |= ~(simd.load(numbers, at, PADDING) == numbers[0]) & simd.first(width)
            if not others and not depth:
                _add_to_bin(bins, numbers[0], n, simd.least(least), simd.greatest(greatest))
            if not others and (not depth or rows[numbers[0]] < 0):
                continue
        for _ in range(depth):
            # Few keys are in a divided bin, and a branch for each would often be mispredicted.
            for i in range(n):
                numbers[i] = rows[np.uint64(numbers[i])]
            left = 0
            for at in range(0, n, width):
                parents = simd.load(numbers, at, PADDING)
                wanted = (parents > -1) & simd.first(n - at)
                simd.store_compressed(tile, left, wanted, simd.load(tile, at, PADDING))
                left += simd.store_compressed(numbers, left, wanted, parents)
            n = 0
            for i in range(left):
                key, parent = tile[i], np.uint64(numbers[i])
                offset = np.uint64(key - divided[parent, _LOW])
                step = np.int64(offset >> np.uint64(divided[parent, _SHIFT]))
                tile[np.uint64(n)], numbers[np.uint64(n)] = key, divided[parent, _FIRST] + step
                n += bool(offset <= np.uint64(divided[parent, _SPAN]))
        if len(bins):
            for i in range(n):
                _add_to_bin(bins, numbers[i] - len(rows), 1, tile[i], tile[i])
        else:
            for i in range(n):
                kept[np.uint64(size + i)] = tile[i]
            size += n
    return size, count, nans != 0
