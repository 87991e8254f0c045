"""The compiled loops of a stitch.

`like` has the type of the indices. `out` and `fill` are arrays, given by their `id`.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from xops._backends.cpu.intrinsics import copy, load, lowest_bit, prefetch, store
from xops._backends.cpu.jit import entry, helper, kernel, lean_kernel
from xops._backends.cpu.memory import CACHE_LINE
from xops._backends.device import Array
from xops._primitives.scatter.cpu import headers
from xops._primitives.scatter.cpu.copying import Form, copy_row, width_of
from xops._primitives.scatter.cpu.tiles import (
    COUNT,
    GREATEST,
    INDEX,
    ITEM_STEP,
    LEAST,
    ROW_STEP,
    SOURCE,
)

# The pairs of neighbors that must be in order for a tile to pass as sorted. More are seldom wrong,
# and fewer touch fewer cache lines.
_GLANCES = 8
_SHORTEST_GUESS = 512

# How far ahead to prefetch: enough to cover memory's delay, too little to overflow L1. After the
# start of a row, the CPU's own prefetcher takes over.
_BYTES_AHEAD, _ROW_START = 4096, 1024

# Writes that stay within this many bytes hit the cache, and are faster without prefetching.
_CACHED_BYTES, _ROWS_AHEAD = 2**23, 128

# A fill is doubled up to this many bytes, which stay in L1 while they are copied on.
_PATTERN_BYTES = 2**13


@lean_kernel
def find_ranges(tiles: Array, may_guess: bool, like: Any) -> tuple[int, int, float]:
    """Fill in each tile's range. Give the bounds of all, and the sum of each row's tile's span.

    A guess takes the ends of a tile that looks sorted for its range.
    """
    least, greatest, spans = 0, -1, 0.0
    for t in range(len(tiles)):
        index, count = tiles[t, INDEX], tiles[t, COUNT]
        first, last = load(index, 0, like), load(index, count - 1, like)
        low, high = min(first, last), max(first, last)
        if not (may_guess and count >= _SHORTEST_GUESS and _looks_sorted(index, count, like)):
            for k in range(count):
                low, high = min(low, load(index, k, like)), max(high, load(index, k, like))
        tiles[t, LEAST], tiles[t, GREATEST] = low, high
        least, greatest = min(least, low), max(greatest, high)
        spans += count * (high - low + 1.0)
    return least, greatest, spans


@helper
def _looks_sorted(index: int, count: int, like: Any) -> bool:
    rises = falls = False
    before = load(index, 0, like)
    for glance in range(2 * _GLANCES):
        value = load(index, glance // 2 * (count - 2) // (_GLANCES - 1) + glance % 2, like)
        rises, falls, before = rises | (value > before), falls | (value < before), value
    return rises != falls


@lru_cache(maxsize=256, typed=True)
def writer(gathers: bool, form: Form, like: Any) -> Any:
    """One of the next two kernels, as compiled. To choose by a form's type takes a microsecond."""
    tiles = np.empty((0, 0), np.int64)
    chosen = gather_block if gathers else scatter_block
    return entry(chosen, tiles, 0, 0, 0, 0, 0, form, like)


@lean_kernel
def scatter_block(
    tiles: Array, out: int, first: int, rows: int, fill: int, itemsize: int, form: Form, like: Any
) -> int:
    """Write `rows` rows of `out` from `first` on; give the number of indices that lie there.

    The block is filled beforehand, unless `fill` is 0.
    """
    block = headers.start(out) + first * width_of(form)
    if fill:
        _fill(block, rows * width_of(form), fill, itemsize)
    return _scatter(tiles, block, first, rows, width_of(form), _put_row, form, like)


@kernel
def gather_block(
    tiles: Array, out: int, first: int, rows: int, fill: int, itemsize: int, form: Form, like: Any
) -> int:
    """The same for wide rows: find where each comes from, then write the block from end to end."""
    width = width_of(form)
    block = headers.start(out) + first * width
    gap = block + (rows - 1) * width  # the last row serves as the source of all gaps
    sources = np.zeros((rows, 1 + len(form.spaced)), np.int64)  # with the step between spaced items
    table, slot = np.int64(sources.ctypes.data), 8 + 8 * len(form.spaced)
    found = _scatter(tiles, table, first, rows, slot, _put_source, form, like)
    _fill(gap, width, fill, itemsize)
    ahead = max(_BYTES_AHEAD // width, 1)
    for row in range(rows - (sources[-1, 0] == 0)):
        source, item_step = (
            (sources[row, 0], sources[row, -1]) if sources[row, 0] else (gap, itemsize)
        )
        coming = sources[min(row + ahead, rows - 1), 0] or gap
        if not len(form.spaced):
            for offset in range(0, min(width + CACHE_LINE - 1, _ROW_START), CACHE_LINE):
                prefetch(coming + offset)
        copy_row(block + row * width, source, item_step, coming - source, form)
    return found


@helper
def _scatter(
    tiles: Array, block: int, first: int, rows: int, slot: int, put: Any, form: Form, like: Any
) -> int:
    """`put` in order the rows whose indices lie in the block, `slot` bytes apart; count them."""
    found = 0
    for t in range(len(tiles)):
        least, greatest = tiles[t, LEAST] - first, tiles[t, GREATEST] - first
        index, count = tiles[t, INDEX], tiles[t, COUNT]
        source, row_step, item_step = tiles[t, SOURCE], tiles[t, ROW_STEP], tiles[t, ITEM_STEP]
        inside = least >= 0 and greatest < rows
        if inside and (greatest - least) * slot <= _CACHED_BYTES:
            for k in range(count):
                row = load(index, k, like) - first
                if not _below(row, rows):  # the range was a wrong guess
                    return -1
                put(block + row * slot, source + k * row_step, item_step, form)
            found += count
        elif inside:  # a loop of its own, as a test for this would slow the last by half
            for k in range(count):
                later = load(index, min(k + _ROWS_AHEAD, count - 1), like) - first
                prefetch(block + later * slot)
                row = load(index, k, like) - first
                if not _below(row, rows):
                    return -1
                put(block + row * slot, source + k * row_step, item_step, form)
            found += count
        elif greatest >= 0 and least < rows:
            # No CPU can guess which rows are the block's, so vector code marks them, 64 at a time.
            coming = _marks(index, 0, count, first, rows, like)
            for start in range(0, count, 64):
                marks, coming = coming, _marks(index, start + 64, count, first, rows, like)
                while marks:
                    k = start + lowest_bit(marks)
                    row = load(index, k, like) - first
                    put(block + row * slot, source + k * row_step, item_step, form)
                    marks &= marks - 1
                    found += 1
    return found


@helper
def _marks(index: int, start: int, count: int, first: int, rows: int, like: Any) -> int:
    """A bit for each of the 64 indices from `start` on, set if it lies in the block."""
    marks = 0
    if count - start >= 64:  # a constant length spares the loop its bookkeeping
        for k in range(64):
            marks |= int(_below(load(index, start + k, like) - first, rows)) << k
    else:
        for k in range(count - start):
            marks |= int(_below(load(index, start + k, like) - first, rows)) << k
    return marks


@helper
def _below(row: int, rows: int) -> Any:
    """`0 <= row < rows` in one comparison."""
    return np.uint64(row) < np.uint64(rows)


@helper
def _put_row(target: int, source: int, item_step: int, form: Form) -> None:
    copy_row(target, source, item_step, 0, form)


@helper
def _put_source(target: int, source: int, item_step: int, form: Form) -> None:
    store(target, source)
    if len(form.spaced):
        store(target + 8, item_step)


@helper
def _fill(target: int, size: int, fill: int, itemsize: int) -> None:
    copy(target, headers.start(fill), itemsize)
    done = pattern = itemsize
    while done < size:
        copy(target + done, target, min(pattern, size - done))
        done += pattern
        pattern = done if done <= _PATTERN_BYTES else pattern
