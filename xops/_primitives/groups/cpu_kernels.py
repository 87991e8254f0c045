"""The partition into groups, as a parallel counting sort. Importing this loads Numba."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xops._backends.cpu import simd, threads
from xops._backends.cpu.jit import helper, lean_kernel, read_only
from xops._backends.cpu.memory import CACHE_LINE
from xops._backends.tiling import ceil_div, split_range
from xops._primitives.groups.cpu import Segments
from xops._primitives.select.cpu.layout import Array

# A tile keeps a cursor for each group, which must cost little beside its values.
_VALUES_PER_CURSOR = 8
# Fewer values are moved sooner than a thread wakes.
_LEAST_TILE = 2**16
# Unused counters that keep those of two tiles out of one cache line.
_PADDING = CACHE_LINE // 8
# With more groups, the lines that are being filled leave the cache. Then a batch of places is
# worked out and asked for before any is written.
_CACHED_GROUPS = 4096
_BATCH = 256


def partition(ids: Array, groups: int, vectors: Sequence[Array]) -> tuple[Segments, list[Array]]:
    """Run a `Partition`. Each tile's counts say where its values go, so tiles need no order."""
    ids = read_only(np.require(ids, ids.dtype.newbyteorder("="), ["C", "A"]))
    share = ceil_div(len(ids), threads.available())
    tiles = split_range(len(ids), max(share, groups * _VALUES_PER_CURSOR, _LEAST_TILE))
    counts = np.zeros((len(tiles), groups + 1 + _PADDING), np.int64)[:, : groups + 1]
    threads.parallel_map(lambda t: _count(ids[tiles[t]], counts[t]), range(len(tiles)))
    ends = counts.cumsum(axis=0)
    # Groups go in order of size, as they will be read. What is in no group comes last.
    order, _, sizes = Segments.between(ends[-1].cumsum() - ends[-1])
    starts = np.full(groups + 1, sizes.sum())
    starts[order] = sizes.cumsum() - sizes
    firsts = starts + ends - counts
    buffers = [np.zeros(len(ids), vector.dtype) for vector in vectors]

    def scatter(t: int) -> None:
        for vector, buffer in zip(vectors, buffers, strict=True):
            words, cursors = f"i{vector.itemsize}", counts[t]
            cursors[:] = firsts[t]
            source = read_only(np.require(vector[tiles[t]].view(words), requirements=["C", "A"]))
            _scatter(
                ids[tiles[t]], source, cursors, buffer.view(words), np.empty(_BATCH, np.uint64)
            )

    threads.parallel_map(scatter, range(len(tiles)))
    return Segments(order, starts[order], sizes), buffers


@helper
def _slot(index: int, array: Array) -> Any:
    """Return `index`, or the array's last if it is out of range."""
    return min(np.uint64(np.int64(index)), np.uint64(len(array) - 1))


@lean_kernel
def _count(ids: Array, counts: Array) -> None:
    for at in range(len(ids)):
        counts[_slot(ids[at], counts)] += 1


@helper
def _advance(cursors: Array, group: int, buffer: Array) -> Any:
    """Return a group's next place, which lies in the buffer even if the ids have changed."""
    cursor = _slot(group, cursors)
    cursors[cursor] += 1
    return _slot(cursors[cursor] - 1, buffer)


@lean_kernel
def _scatter(ids: Array, source: Array, cursors: Array, buffer: Array, places: Array) -> None:
    """Copy each value to the next place of its group."""
    if len(cursors) <= _CACHED_GROUPS:
        for at in range(len(ids)):
            buffer[_advance(cursors, ids[at], buffer)] = source[at]
        return
    for start in range(0, len(ids), _BATCH):
        batch = range(min(_BATCH, len(ids) - start))
        for at in batch:
            places[at] = _advance(cursors, ids[np.uint64(start + at)], buffer)
            simd.prefetch(buffer, np.int64(places[at]))
        for at in batch:
            buffer[places[at]] = source[np.uint64(start + at)]
