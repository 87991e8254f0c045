"""Long lanes with few ranks, in one read (after Floyd and Rivest, 1975).

A sample gives, for each rank, two keys that almost surely enclose it: a *bracket*. One pass counts
the keys above these bounds and keeps those between them, among which the rank is then found. Keys
that equal a common bound are only counted, so that ties cannot fill the memory. Interleaved lanes
go through that pass together.
"""

import operator
from functools import reduce
from typing import NamedTuple

import numpy as np

from xops._backends.cpu import simd
from xops._backends.cpu.intrinsics import fetch_add
from xops._backends.cpu.jit import dense
from xops._backends.cpu.memory import CACHE_LINE
from xops._backends.cpu.threads import per_thread
from xops._backends.device import HOST
from xops._primitives.select.cpu import histogram, passes, quickselect
from xops._primitives.select.cpu.keys import (
    PADDING,
    PREFETCH_BYTES,
    Coding,
    coding_of,
    empty_rows,
    key_type,
    recode_vector,
)
from xops._primitives.select.cpu.layout import Array, Lanes
from xops._primitives.select.keys import from_keys
from xops._primitives.select.portable import Ranks, Selected

# Standard deviations to each side of a rank. One bracket in 2000 misses, which costs more passes.
_MARGIN = 3.5
# The share of a lane that may be sampled.
_MOST_SAMPLED = 1 / 32
# Drawing the sample is one step, which Ctrl-C must wait for.
_LARGEST_SAMPLE = 2**20
# The time to sample grows with its size, and what is kept falls with the root of that. The sum is
# least at this factor times (brackets * bytes) ** (2 / 3).
_SAMPLE_FACTOR = 0.15
# To size the sample, ranks within one of so many parts of a lane count as one bracket.
_PARTS = 255
# A sample that is enlarged to keep less gets this much to spare, since margins have a fixed part.
_SAMPLE_RESERVE = 1.2
# A bound is common if it fills one of so many parts of its bracket in the sample.
_COMMON = 6
# The pass may keep so many times the share that is expected. Beyond that, the sample has misled it.
_OVERRUN = 1.5
# A bracket at either end is so narrow that its share varies widely.
_LEAST_CAPACITY = 0.05
# What is kept of so many keys is gathered in the cache, and then appended to the lane's row.
_TILE = 2**14

# The rows of a lane's tallies: in a column for each bound, and then in one for the whole lane.
_ABOVE, _EQUAL = _COUNT, _NANS = 0, 1


class Estimate(NamedTuple):
    """What lanes of one length are likely to need."""

    sample_size: int
    first_ranks: Array
    """For each bracket, where its ranks start among all, in ascending order."""
    bounds: Array
    """`_bound_ranks` in a sample that lacks nothing."""
    kept: float
    """The share of the values."""

    @property
    def brackets(self) -> int:
        return len(self.first_ranks)

    @property
    def capacity(self) -> float:
        """The share of the values that the pass has room for."""
        return max(_OVERRUN * self.kept, _LEAST_CAPACITY)


def estimate(lanes: Lanes, ranks: Ranks, most_kept: float) -> Estimate:
    """Return the estimate for the fastest sample, or for the larger one that keeps `most_kept`."""
    length = lanes.length
    brackets = len(np.unique(ranks(np.array([length])) * _PARTS // length))
    largest = max(min(_MOST_SAMPLED * length, _LARGEST_SAMPLE), 1)
    # Keeping a key of 16 bits costs as much as one of 32. Bytes mostly tie, and are only counted.
    lane_bytes = lanes.lane_bytes * (2 if lanes.x.itemsize == 2 else 1)
    size = _SAMPLE_FACTOR * (brackets * lane_bytes) ** (2 / 3) + 1
    fastest = _estimate_for(int(min(size, largest)), ranks)
    if fastest.kept <= most_kept:
        return fastest
    size = _SAMPLE_RESERVE * fastest.sample_size * (fastest.kept / most_kept) ** 2
    return _estimate_for(int(min(size, largest)), ranks)


def select(lanes: Lanes, ranks: Ranks, estimate: Estimate) -> Selected:
    """Select in all `lanes` at once. One whose brackets miss a rank is read again."""
    bounds, is_common = _choose_bounds(lanes, ranks, estimate)
    rows, filled, tallies = _read(lanes, bounds, is_common, estimate)
    count, has_nan = tallies[:, _COUNT, -1], tallies[:, _NANS, -1] > 0
    keys, missed = _find_keys(rows, filled, bounds, tallies, ranks(count))
    dtype = lanes.dtype
    values = from_keys(HOST, keys.astype(key_type(dtype)), dtype)
    for number in missed.nonzero()[0]:
        lane = lanes.part(lanes.batches(1)[number][0])
        again = histogram.select(lane, ranks)
        values[:, number], count[number], has_nan[number] = (field[..., 0] for field in again)
    return Selected(values, count, has_nan)


def _spans(ranks: Ranks, count: Array) -> tuple[Array, Array]:
    """Return from where to where each rank may lie in samples of these counts, ascending."""
    at = np.sort(ranks(count), axis=0)
    deviation = np.sqrt((at + 1) * (1 - at / (count + 1)))
    margin = (_MARGIN * (deviation + 1)).astype(np.int64)
    return at - margin, at + margin


def _bound_ranks(starts: Array, stops: Array, first_ranks: Array) -> Array:
    """Return the lower and upper end of each bracket in turn, with a row for each sample."""
    ends = np.minimum.reduceat(starts, first_ranks), np.maximum.reduceat(stops, first_ranks)
    return np.maximum.accumulate(np.stack(ends, axis=1).reshape(2 * len(first_ranks), -1)).T


def _estimate_for(size: int, ranks: Ranks) -> Estimate:
    starts, stops = _spans(ranks, np.array([size]))
    first_ranks = np.flatnonzero(np.append(True, starts[1:] > stops[:-1]))
    bounds = _bound_ranks(starts, stops, first_ranks)
    inside = bounds.clip(0, size)
    kept = (inside[:, 1::2] - inside[:, ::2]).sum() / size
    return Estimate(size, first_ranks, bounds, kept)


def _choose_bounds(lanes: Lanes, ranks: Ranks, estimate: Estimate) -> tuple[Array, Array]:
    """Return the ascending keys that bound each lane's brackets, and which of them are common."""
    size, left_out = estimate.sample_size, coding_of(lanes.x.dtype).left_out
    sample, count = passes.sample(lanes, size)
    at = estimate.bounds
    if count.min() < size:
        at = _bound_ranks(*_spans(ranks, count), estimate.first_ranks)
    reach = (at[:, 1::2] - at[:, ::2]).repeat(2, axis=1) // _COMMON + 1
    rows = np.arange(len(sample))[:, None]
    before, bounds, after = sample[rows, np.clip((at - reach, at, at + reach), 0, size - 1)]
    # Past either end of the sample, a bracket takes in every key.
    too_low, too_high = at < 0, at >= count[:, None]
    is_common = too_low | too_high | (before == bounds) | (after == bounds)
    bounds = np.where(too_low, ~left_out, np.where(too_high, left_out, bounds))
    # A lower bound that is not counted by itself must lie below the ties that the sample showed.
    bounds[:, ::2] -= ~is_common[:, ::2] & (bounds[:, ::2] > ~left_out)
    np.maximum.accumulate(bounds, axis=1, out=bounds)
    is_common[:, 1:] &= bounds[:, 1:] > bounds[:, :-1]
    return bounds.astype(np.int64), is_common


def _read(
    lanes: Lanes, bounds: Array, is_common: Array, estimate: Estimate
) -> tuple[Array, Array, Array]:
    """Return rows of the keys between the bounds, how many each row has, and the lanes' tallies.

    A lane that keeps more than its row holds has none.
    """
    coding, number = coding_of(lanes.dtype), lanes.number
    capacity = int(estimate.capacity * lanes.length)
    rows, filled = empty_rows(number, capacity, key_type(lanes.dtype)), np.zeros(number, np.int64)

    def make_scratch() -> tuple[Array, Array]:
        # Two unused lanes at each end keep other threads' data off the tallies' cache lines.
        tallies = np.zeros((number + 4, 2, bounds.shape[1] + 1), np.int64)[2:-2]
        return np.empty(_TILE + PADDING, rows.dtype), tallies

    def visit(bits: Array, where: Array) -> None:
        _filter(bits, where, coding, bounds, is_common, rows[:, :capacity], filled, *scratch())

    scratch, by_thread = per_thread(make_scratch)
    passes.read(lanes, visit)
    filled[filled > capacity] = 0
    rows = rows[:, : filled.max() + PADDING]
    for row, size in zip(rows, filled.tolist(), strict=True):
        row[size:] = coding.left_out
    if number == 1:  # few keys are kept, so narrow ones share the machine code of 32 bits
        rows = rows.astype(np.promote_types(rows.dtype, np.int32), copy=False)
    return rows, filled, reduce(operator.iadd, [tallies for _, tallies in by_thread.values()])


def _find_keys(
    rows: Array, filled: Array, bounds: Array, tallies: Array, ranks: Array
) -> tuple[Array, Array]:
    """Return the keys at `ranks`, and the lanes in which a rank lies in no bracket."""
    count, lanes = tallies[:, _COUNT, -1], np.arange(len(rows))
    at_most = count[:, None] - tallies[:, _ABOVE, :-1]
    below = at_most - tallies[:, _EQUAL, :-1]
    # The keys that were kept up to the end of each bracket.
    ends = np.cumsum(below[:, 1::2] - at_most[:, ::2], axis=1)
    upper = (at_most[:, :-1] <= ranks[..., None]).sum(axis=2)  # the first bound that is no less
    beyond = ranks - below[lanes, upper]
    is_tie = beyond >= 0
    is_found = np.where(is_tie, ranks < at_most[lanes, upper], upper % 2 == 1)
    missed = (count > 0) & ~(is_found.all(axis=0) & (ends[:, -1] == filled))

    length, keys = max(int(filled.max()), 1), np.empty(ranks.shape, rows.dtype)
    positions = np.clip(ends[lanes, upper // 2] + beyond, 0, length - 1)
    pick = quickselect.fastest_pick(rows.dtype, length, len(ranks))
    pick(rows, length, positions, coding_of(rows.dtype), keys)
    return np.where(is_tie, bounds[lanes, upper], keys), missed


@simd.kernel
def _filter(
    bits: Array,
    where: Array,
    coding: Coding,
    bounds: Array,
    is_common: Array,
    rows: Array,
    filled: Array,
    tile: Array,
    tallies: Array,
) -> None:
    """Add to the tallies, and append the keys of the brackets to `rows`, which threads share.

    A bracket holds the keys above its lower bound, up to its upper bound, but for common ones.
    """
    tile, width, brackets = dense(tile), simd.unrolled_width(bits), bounds.shape[1] // 2
    for lane in range(len(bits)):
        row, wanted = dense(bits[lane]), dense(where[lane if where.size else 0])
        lane_bounds, lane_common = dense(bounds[lane]), dense(is_common[lane])
        tally, kept = dense(tallies[lane]), dense(rows[lane])
        for start in range(0, len(row), _TILE):
            size = count = nans = inside = 0
            previous = simd.load_unrolled(tile, 0, PADDING)
            for at in range(start, min(start + _TILE, len(row)), width):
                for line in range(0, width * simd.itemsize(bits), CACHE_LINE):
                    simd.prefetch(row, at + (PREFETCH_BYTES + line) // simd.itemsize(bits))
                n = len(row) - at
                keys = recode_vector(simd.load_unrolled(row, at, n), coding)
                present = simd.first(width)
                if len(wanted) or n < width:
                    present = simd.load_mask(wanted, at, n, keys) if len(wanted) else simd.first(n)
                counted = present
                if coding.least > ~coding.left_out:  # the dtype has NaN or NaT
                    counted &= simd.within(keys, coding.least, coding.greatest)
                count += simd.count(counted)
                nans |= present ^ counted
                # Loads may have to wait for the addresses of earlier stores, so these lag a round.
                if inside | size:  # of ties and sorted keys, most tiles keep none
                    size += simd.store_sparse(tile, size, inside, previous)
                inside, ties, previous = 0, 0, keys
                for j in range(2 * brackets):
                    above = (keys > lane_bounds[j]) & counted
                    tally[_ABOVE, j] += simd.count(above)
                    inside ^= above
                    if lane_common[j]:
                        equal = (keys == lane_bounds[j]) & counted
                        tally[_EQUAL, j] += simd.count(equal)
                        ties |= equal
                inside &= ~ties
            size += simd.store_sparse(tile, size, inside, previous)
            tally[_COUNT, -1] += count
            tally[_NANS, -1] += nans != 0
            end = fetch_add(filled, lane, size)
            if end + size <= len(kept):
                for i in range(size):
                    kept[np.uint64(end + i)] = tile[i]
