"""A long lane with any number of ranks, in a few reads and with no luck needed.

A pass sorts the keys into cells of equal width, and notes each cell's count and its least and
greatest key. A cell that holds a rank is done if those two are equal; the next pass divides the
others, and reads past all else. Once they hold little, a last pass keeps it.
"""

from typing import NamedTuple

import numpy as np

from xops._backends.cpu import simd, threads
from xops._backends.cpu.jit import dense, helper
from xops._backends.cpu.memory import aligned_empty
from xops._primitives.select.cpu import counting, passes
from xops._primitives.select.cpu.calling import vector_kernel
from xops._primitives.select.cpu.keys import Coding, coding_of, encode, key_type, read_as, recode
from xops._primitives.select.cpu.layout import Array, Lanes
from xops._primitives.select.portable import Ranks, Selected

# More cells save passes, but leave the second-level cache. Each thread has its own, so that
# many threads on a small lane get fewer.
_MOST_CELLS = 2**15
_LEAST_CELLS = 2**12
_BYTES_PER_CELL = 2**9
# Each pass narrows a cell by at least this, which bounds the passes for any data.
_LEAST_DIVISION = 16
# The share of a lane that the last pass may keep. It is held twice for a moment.
_MOST_KEPT = 0.04
# Enough to see where most keys lie.
_SAMPLE = 2**11

_NO_CELLS = np.zeros((0, 3), np.int64)


class _Root(NamedTuple):
    """The first pass's cells: they span the sample, but for its widest gap, which is one cell.

    Among floats of both signs, that is the nine tenths of all keys that stand for next to zero.
    """

    low: int
    gap_low: int
    gap_high: int
    high: int
    shift: int
    """A cell's width is two to this power."""


class _Tree(NamedTuple):
    """Cells of cells. Each pass adds a level, whose cells are numbered after all others."""

    root: _Root
    divided: Array
    """For each cell that has been divided: its least key, its shift and its first cell."""
    rows: Array
    """For each cell above the last level, its row in `divided`, or -1 if it holds no rank."""
    depth: int


def select(lane: Lanes, ranks: Ranks) -> Selected:
    """Selection in one lane."""
    dtype, coding = read_as(lane.x.dtype), coding_of(lane.x.dtype)
    keys, count, has_nan = (counting.find_keys if dtype.itemsize <= 2 else _find_keys)(lane, ranks)
    bits = np.array([recode.py_func(key, coding) for key in keys.tolist()])
    values = bits.astype(key_type(dtype)).view(dtype)
    return Selected(values[:, None], np.array([count]), np.array([has_nan]))


def _find_keys(lane: Lanes, ranks: Ranks) -> tuple[Array, int, bool]:
    """The keys at the ranks, how many count, and whether one was NaN."""
    budget = lane.x.nbytes // (_BYTES_PER_CELL * threads.available())
    budget = size = min(max(budget, _LEAST_CELLS), _MOST_CELLS)
    sample, counted = passes.sample(lane, min(_SAMPLE, lane.length))
    root = _root(sample[0, : counted[0]], size)
    tree = _Tree(root, _NO_CELLS, np.zeros(0, np.int32), 0)
    (counts, least, greatest), count, has_nan = _tally(lane, tree, size)
    at = ranks(np.array([count]))[:, 0]
    keys, sought = np.empty(len(at), np.int64), np.arange(len(at))
    while True:
        # `at` is the rank of each key still sought, among those that the last pass tallied.
        stops = np.cumsum(counts)
        cell = stops.searchsorted(at, "right")
        keys[sought] = least[cell]
        mixed = least[cell] < greatest[cell]
        if not mixed.any():
            return keys, count, has_nan
        sought, cell = sought[mixed], cell[mixed]
        cells, number = np.unique(cell, return_inverse=True)
        at = at[mixed] - stops[cell] + np.cumsum(counts[cells])[number]
        division = max(budget // len(cells), _LEAST_DIVISION)
        tree = _grow(tree, len(counts), cells, least[cells], greatest[cells], division)
        if counts[cells].sum() <= _MOST_KEPT * lane.length:
            keys[sought] = _keep(lane, tree)[at]
            return keys, count, has_nan
        (counts, least, greatest), _, _ = _tally(lane, tree, division * len(cells))


def _root(sample: Array, size: int) -> _Root:
    keys = np.pad(sample.astype(np.int64), 1, "edge" if len(sample) else "constant")
    widest = int(np.diff(keys).view(np.uint64).argmax())
    low, gap_low, gap_high, high = keys.take([0, widest, widest + 1, -1]).tolist()
    span = (gap_low - low) + (high - gap_high)
    return _Root(low, gap_low, gap_high, high, (span // (size - 4)).bit_length())


def _grow(tree: _Tree, size: int, cells: Array, low: Array, high: Array, division: int) -> _Tree:
    """Divide `cells`, among the `size` of the last level, given their least and greatest keys."""
    rows = np.full(size, -1, np.int32)
    rows[cells] = len(tree.divided) + np.arange(len(cells))
    shifts = [(span // division).bit_length() for span in (high - low).view(np.uint64).tolist()]
    firsts = len(tree.rows) + size + division * np.arange(len(cells))
    divided = np.concatenate([tree.divided, np.stack([low, shifts, firsts], axis=1)])
    return _Tree(tree.root, divided, np.concatenate([tree.rows, rows]), tree.depth + 1)


def _tally(lane: Lanes, tree: _Tree, size: int) -> tuple[Array, int, bool]:
    """The last level's counts, least keys and greatest keys, and the lane's totals."""
    coding, limits = coding_of(lane.x.dtype), np.iinfo(np.int64)

    def start() -> Array:
        return np.tile([0, limits.max, limits.min], (size, 1))

    def visit(cells: Array, bits: Array, where: Array) -> tuple[int, bool]:
        return _descend(bits, where, coding, *tree, cells, _tiles(bits), bits[:0])[:2]

    (cells, *others), count, has_nan = passes.fold(lane, start, visit)
    for other in others:
        for column, merge in enumerate((np.add, np.minimum, np.maximum)):
            merge(cells[:, column], other[:, column], out=cells[:, column])
    return cells.T, count, has_nan


def _keep(lane: Lanes, tree: _Tree) -> Array:
    """The keys that reach the last level, sorted."""
    coding = coding_of(lane.x.dtype)

    def visit(parts: list[Array], bits: Array, where: Array) -> tuple[int, bool]:
        room = np.empty(len(bits), bits.dtype)
        count, has_nan, kept = _descend(bits, where, coding, *tree, _NO_CELLS, _tiles(bits), room)
        parts.append(room[:kept].copy())
        return count, has_nan

    found, _, _ = passes.fold(lane, list, visit, takes_room=True)
    kept = np.concatenate([part for parts in found for part in parts])
    kept.sort()
    return kept


def _tiles(bits: Array) -> Array:
    return aligned_empty((2, passes.TILE_BYTES // bits.itemsize), bits.dtype)


@helper
def _root_cell(key: int, root: _Root) -> np.uint64:
    inside = min(max(key, root.low), root.high)
    below = np.uint64(min(inside, root.gap_low) - root.low)
    above = np.uint64(max(inside, root.gap_high) - root.gap_high)
    # What lies outside the sample or in its gap has cells to itself, and spoils no tie.
    apart = (key >= root.low) + (key > root.gap_low) + (key >= root.gap_high) + (key > root.high)
    return ((below + above) >> np.uint64(root.shift)) + np.uint64(apart)


@helper
def _drop_negative(keys: Array, rows: Array, n: int) -> int:
    """Close up the first `n` of both, without those whose row is negative; return what is left."""
    width, left = simd.width(keys), 0
    for at in range(0, n, width):
        vector = simd.load(rows, at, width)
        wanted = (vector > -1) & simd.first(n - at)
        simd.store(rows, left, simd.compress(wanted, vector))
        simd.store(keys, left, simd.compress(wanted, simd.load(keys, at, width)))
        left += simd.count(wanted)
    return left


@vector_kernel
def _descend(
    bits: Array,
    where: Array,
    coding: Coding,
    root: _Root,
    divided: Array,
    rows: Array,
    depth: int,
    cells: Array,
    tiles: Array,
    room: Array,
) -> tuple[int, bool, int]:
    """Take a run's keys to the last level; tally them in `cells`, or if none, put them in `room`.

    Return the run's totals, and how many were put.
    """
    keys, places = dense(tiles[0]), dense(tiles[1])
    divided, rows, cells = dense(divided), dense(rows), dense(cells)
    count, has_nan, kept = 0, False, 0
    for start in range(0, len(bits), len(keys)):
        n = min(len(keys), len(bits) - start)
        counted, nan = encode(bits[start : start + n], where[start : start + n], coding, keys)
        count, has_nan = count + counted, has_nan | nan
        for i in range(n):
            places[i] = _root_cell(keys[i], root)
        for _ in range(depth):
            for i in range(n):
                places[i] = rows[np.uint64(places[i])]
            n = _drop_negative(keys, places, n)
            for i in range(n):
                row = np.uint64(places[i])
                step = np.uint64(keys[i] - divided[row, 0]) >> np.uint64(divided[row, 1])
                places[i] = divided[row, 2] + np.int64(step)
        if len(cells):
            for i in range(n):
                key, cell = keys[i], np.uint64(places[i] - len(rows))
                cells[cell, 0] += 1
                if key < cells[cell, 1] or key > cells[cell, 2]:  # rare, and so saves two stores
                    cells[cell, 1] = min(cells[cell, 1], key)
                    cells[cell, 2] = max(cells[cell, 2], key)
        else:
            for i in range(n):
                room[kept + i] = keys[i]
            kept += n
    return count, has_nan, kept
