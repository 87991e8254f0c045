"""The partition into groups, as a parallel counting sort. Importing this loads Numba."""

from collections.abc import Sequence

import numpy as np

from xops._backends.cpu import simd, threads
from xops._backends.cpu.jit import lean_kernel, read_only
from xops._backends.cpu.memory import CACHE_LINE
from xops._backends.tiling import ceil_div, split_range
from xops._primitives.groups.cpu import Layout, lay_out
from xops._primitives.select.cpu.layout import Array

# A tile keeps a cursor for each group, which must cost little beside its values.
_VALUES_PER_CURSOR = 8
# Fewer values are moved sooner than a thread wakes.
_LEAST_TILE = 2**16
# Unused counters that keep those of two tiles out of one cache line.
_PADDING = CACHE_LINE // 8


def partition(
    ids: Array, groups: int, lanes: int, vectors: Sequence[Array]
) -> tuple[Layout, list[Array]]:
    """Run a `Partition`. Each tile's counts say where its values go, so tiles need no order."""
    ids = read_only(np.require(ids, ids.dtype.newbyteorder("="), "CA"))
    share = ceil_div(len(ids), threads.available())
    tiles = split_range(len(ids), max(share, groups * _VALUES_PER_CURSOR, _LEAST_TILE))
    counts = np.zeros((len(tiles), groups + 1 + _PADDING), np.int64)[:, : groups + 1]
    threads.parallel_map(lambda t: _count(ids[tiles[t]], counts[t]), range(len(tiles)))
    ends = counts.cumsum(axis=0)
    layout = lay_out(ends[-1], lanes)
    buffers = [np.zeros(layout.size, vector.dtype) for vector in vectors]

    def scatter(t: int) -> None:
        for vector, buffer in zip(vectors, buffers, strict=True):
            words, cursors = f"i{vector.itemsize}", layout.starts + ends[t] - counts[t]
            source = read_only(np.require(vector[tiles[t]].view(words), requirements="CA"))
            _scatter(ids[tiles[t]], source, cursors, buffer.view(words))

    threads.parallel_map(scatter, range(len(tiles)))
    return layout, buffers


@lean_kernel
def _count(ids: Array, counts: Array) -> None:
    """Count each id. The last counter takes all that are out of range."""
    outside = np.uint64(len(counts) - 1)
    for at in range(len(ids)):
        counts[min(np.uint64(np.int64(ids[at])), outside)] += 1


@lean_kernel
def _scatter(ids: Array, source: Array, cursors: Array, buffer: Array) -> None:
    """Copy each value to its id's cursor, and stay in the buffer even if the ids have changed."""
    outside, last = np.uint64(len(cursors) - 1), np.uint64(len(buffer) - 1)
    ahead = CACHE_LINE // simd.itemsize(buffer)
    for at in range(len(ids)):
        group = min(np.uint64(np.int64(ids[at])), outside)
        place = cursors[group]
        cursors[group] = place + 1
        simd.prefetch(buffer, place + ahead)
        buffer[min(np.uint64(place), last)] = source[at]
