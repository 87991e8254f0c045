"""A long lane of 8 or 16 bits with any number of ranks: one read counts every key."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from xops._backends.cpu.jit import dense
from xops._backends.cpu.memory import aligned_empty
from xops._primitives.select.cpu import passes
from xops._primitives.select.cpu.calling import vector_kernel
from xops._primitives.select.cpu.keys import Coding, coding_of, encode
from xops._primitives.select.cpu.layout import Array, Lanes
from xops._primitives.select.portable import Ranks


def find_keys(lane: Lanes, ranks: Ranks) -> tuple[Array, int, bool]:
    """The keys at the ranks of a lane of 8 or 16 bits, how many count, and whether one was NaN."""
    coding, half = coding_of(lane.x.dtype), 2 ** (8 * lane.x.itemsize - 1)

    def visit(counts: Array, bits: Array, where: Array) -> tuple[int, bool]:
        tile = aligned_empty((passes.TILE_BYTES // bits.itemsize,), bits.dtype)
        return _count(bits, where, coding, tile, counts)

    found, count, has_nan = passes.fold(lane, lambda: np.zeros(2 * half, np.int64), visit)
    stops = np.cumsum(reduce(operator.iadd, found))
    return stops.searchsorted(ranks(np.array([count]))[:, 0], "right") - half, count, has_nan


@vector_kernel
def _count(bits: Array, where: Array, coding: Coding, tile: Array, counts: Array) -> Any:
    """Add one to `counts` for each key, counted from the least of all; return the run's totals."""
    tile, counts = dense(tile), dense(counts)
    count, has_nan, half = 0, False, len(counts) // 2
    for start in range(0, len(bits), len(tile)):
        stop = min(start + len(tile), len(bits))
        counted, nan = encode(bits[start:stop], where[start:stop], coding, tile)
        count, has_nan = count + counted, has_nan | nan
        for i in range(stop - start):
            counts[np.uint64(tile[i] + half)] += 1
    return count, has_nan
