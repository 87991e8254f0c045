"""A long lane with any number of ranks, in a few reads and with no luck needed.

A pass sorts the keys into cells of equal width, and notes each cell's count and its least and
greatest key. A cell that holds a rank is done if those two are equal; the next pass divides the
others, and reads past all else. Once they hold little, a last pass keeps it.
"""

from typing import NamedTuple

import numpy as np

from xops._backends.cpu.jit import helper
from xops._ops.percentile.on_numpy import digits, passes, simd
from xops._ops.percentile.on_numpy.keys import coding_of, key_type
from xops._ops.percentile.on_numpy.layout import Array, Lanes
from xops._ops.percentile.on_numpy.quickselect import encode_rows
from xops._ops.percentile.selection import Ranks

# More cells save passes, but leave the second-level cache.
_CELLS = 2**15
# Each pass narrows a cell by at least this, which bounds the passes for any data.
_LEAST_DIVISION = 16
# The share of a lane that the last pass may keep. It is held twice for a moment.
_MOST_KEPT = 0.04
# Enough to see where most keys lie; the outermost cells take the rest.
_SAMPLE = 2**10


class _Level(NamedTuple):
    """Ranges of keys, each divided into the same number of cells."""

    lows: Array
    shifts: Array
    """A cell's width is two to this power."""
    division: int
    children: Array
    """For each cell, the range that it is in the next level, or -1."""


def find_keys(lane: Lanes, ranks: Ranks) -> tuple[Array, int, bool]:
    """The keys at the ranks of one lane, how many count, and whether one was NaN."""
    if lane.x.itemsize <= 2:
        return _count_each_key(lane, ranks)
    sample = passes.sample(lane, min(_SAMPLE, lane.length)).astype(np.int64)
    ends = sample[[0, -1]] if len(sample) else np.zeros(2, np.int64)
    levels = [_divide(ends[:1], ends[1:])]
    (sizes, least, greatest), count, has_nan = _tally(lane, levels)
    at = ranks(np.array([count]))[:, 0]
    keys, open_ = np.empty(len(at), np.int64), np.arange(len(at))
    while True:
        # `at` ranks each open key among those that the last pass tallied.
        stops = np.cumsum(sizes)
        cell = stops.searchsorted(at, "right")
        keys[open_] = least[cell]
        mixed = least[cell] < greatest[cell]
        open_, at, cell = open_[mixed], at[mixed], cell[mixed]
        if not len(open_):
            return keys, count, has_nan
        cells, child = np.unique(cell, return_inverse=True)
        levels[-1].children[cells] = np.arange(len(cells))
        at = at - stops[cell] + np.cumsum(sizes[cells])[child]
        if sizes[cells].sum() <= _MOST_KEPT * lane.length:
            keys[open_] = _keep(lane, levels)[at]
            return keys, count, has_nan
        levels.append(_divide(least[cells], greatest[cells]))
        (sizes, least, greatest), _, _ = _tally(lane, levels)


def _divide(lows: Array, highs: Array) -> _Level:
    division = max(_CELLS // len(lows), _LEAST_DIVISION)
    widths = (highs - lows).view(np.uint64) // division
    shifts = np.array([width.bit_length() for width in widths.tolist()], np.uint64)
    return _Level(lows, shifts, division, np.full(len(lows) * division, -1, np.int32))


def _survivors(lane: Lanes, levels: list[_Level], bits: Array, where: Array) -> tuple[Array, ...]:
    """A run's keys that pass through all `levels`, the range that each reaches, and its totals."""
    rows, count, nans = encode_rows(bits, where, coding_of(lane.x.dtype))
    keys, ranges = rows[0, : bits.size], np.empty(bits.size, np.int32)
    for depth, level in enumerate(levels):
        keys = keys[: _descend(keys, ranges, depth == 0, *level)]
    return keys, ranges, np.array([count[0], nans[0]])


def _tally(lane: Lanes, levels: list[_Level]) -> tuple[tuple[Array, Array, Array], int, bool]:
    """The count, least and greatest key of each cell of the last level, and the lane's totals."""
    *above, last = levels

    def start() -> tuple[Array, Array]:
        limits = np.iinfo(np.int64)
        return np.tile([0, limits.max, limits.min], (len(last.children), 1)), np.zeros(2, np.int64)

    def visit(state: tuple[Array, Array], bits: Array, where: Array) -> None:
        keys, ranges, totals = _survivors(lane, above, bits, where)
        _add_to_cells(keys, ranges, not above, last.lows, last.shifts, last.division, state[0])
        state[1][:] += totals

    (cells, totals), *others = passes.fold(lane, passes.RUN_BYTES, start, visit)
    sizes, least, greatest = cells.T
    for more, more_totals in others:
        sizes += more[:, 0]
        np.minimum(least, more[:, 1], out=least)
        np.maximum(greatest, more[:, 2], out=greatest)
        totals += more_totals
    return (sizes, least, greatest), int(totals[0]), bool(totals[1])


def _keep(lane: Lanes, levels: list[_Level]) -> Array:
    def visit(parts: list[Array], bits: Array, where: Array) -> None:
        parts.append(_survivors(lane, levels, bits, where)[0].copy())

    found = passes.fold(lane, passes.RUN_BYTES, list, visit)
    kept = np.concatenate([part for parts in found for part in parts])
    kept.sort()
    return kept


def _count_each_key(lane: Lanes, ranks: Ranks) -> tuple[Array, int, bool]:
    """Keys of 8 or 16 bits are few enough to have a cell each."""
    half = -int(np.iinfo(key_type(lane.x.dtype)).min)

    def start() -> tuple[Array, Array]:
        return np.zeros(2 * half, np.int64), np.zeros(2, np.int64)

    def visit(state: tuple[Array, Array], bits: Array, where: Array) -> None:
        keys, _, totals = _survivors(lane, [], bits, where)
        digits.add_first_digits(keys.view(f"u{keys.itemsize}"), state[0])
        state[1][:] += totals

    sizes, totals = map(sum, zip(*passes.fold(lane, passes.RUN_BYTES, start, visit), strict=True))
    stops = np.cumsum(np.roll(sizes, half))
    return stops.searchsorted(ranks(totals[:1])[:, 0], "right") - half, totals[0], totals[1] > 0


@helper
def _cell(key: int, number: int, lows: Array, shifts: Array, division: int) -> np.uint64:
    low = lows[np.uint32(number)]
    step = np.uint64(max(key, low) - low) >> shifts[np.uint32(number)]
    return np.uint64(number * division) + min(step, np.uint64(division - 1))


@simd.vector_kernel
def _descend(
    keys: Array,
    ranges: Array,
    root: bool,
    lows: Array,
    shifts: Array,
    division: int,
    children: Array,
) -> int:
    """Move to the front the keys whose cells have children, note those, and return how many."""
    left = np.uint64(0)
    for i in range(len(keys)):
        key = keys[i]
        child = children[_cell(key, 0 if root else ranges[i], lows, shifts, division)]
        keys[left], ranges[left] = key, child
        left += np.uint64(child >= 0)
    return int(left)


@simd.vector_kernel
def _add_to_cells(
    keys: Array, ranges: Array, root: bool, lows: Array, shifts: Array, division: int, cells: Array
) -> None:
    for i in range(len(keys)):
        key = keys[i]
        cell = _cell(key, 0 if root else ranges[i], lows, shifts, division)
        cells[cell, 0] += 1
        cells[cell, 1] = min(cells[cell, 1], key)
        cells[cell, 2] = max(cells[cell, 2], key)
