"""Counting digits. For a lane of 8 or 16 bits, one such read finds any number of ranks."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from xops._backends.cpu import simd
from xops._backends.cpu.jit import dense
from xops._backends.cpu.threads import per_thread
from xops._backends.device import HOST, DeviceContext
from xops._primitives.select.cpu import passes
from xops._primitives.select.cpu.keys import coding_of, key_type
from xops._primitives.select.cpu.layout import Array, Lanes
from xops._primitives.select.cpu.packing import NO_WHERE
from xops._primitives.select.digits import FIRST_BITS
from xops._primitives.select.keys import from_keys
from xops._primitives.select.portable import Ranks

# First digits are counted in uint16, whose table stays nearest the processor. This is one carry.
_CARRY = 2**16
# Words are sifted in tiles of so many, which stay in the first-level cache.
_TILE = 2**10


def find_keys(lane: Lanes, ranks: Ranks) -> tuple[Array, int, bool]:
    """Return the keys at the ranks of a lane of 8 or 16 bits, how many count, and if one is NaN."""
    word = np.dtype(f"u{lane.x.itemsize}")
    coding, (counters, by_thread) = coding_of(lane.dtype), per_thread(lambda: _counters(word))
    passes.read(lane, lambda bits, where: _count_first(bits[0].view(word), where[0], *counters()))
    counts = reduce(operator.iadd, [np.add(high, low, high) for low, high in by_thread.values()])
    keys = np.arange(coding.least, coding.greatest + 1, dtype=key_type(word))
    stops = np.cumsum(counts.take(from_keys(HOST, keys, lane.dtype).view(word)))
    count = int(stops[-1])
    at = stops[:-1].searchsorted(ranks(np.array([count]))[:, 0], "right")
    return keys[at], count, count < counts.sum()


def count_digits(
    ctx: DeviceContext, words: Array, prefixes: Array, known: int, width: int
) -> Array:
    """Run the primitive `count_digits` in kernels."""
    if not known:
        low, high = _counters(words.dtype)
        _count_first(words, NO_WHERE[0], low, high)
        return (low + high).reshape(1, 2**width, -1).sum(axis=2)
    shift = 8 * words.itemsize - known - width
    counts = np.zeros((1 + len(prefixes), 2**width), np.int64)
    rest = known - FIRST_BITS
    firsts, branch = np.unique(prefixes >> rest, return_inverse=True)
    branches = np.zeros(2**FIRST_BITS, np.uint32)
    branches[firsts] = np.arange(1, 1 + len(firsts))
    rows = np.zeros((1 + len(firsts), 2**rest), np.uint32)
    rows[1 + branch, prefixes % 2**rest] = np.arange(1, 1 + len(prefixes))
    _count_later(words, branches, rows, shift, width, counts, np.empty(_TILE, words.dtype))
    return counts[1:]


def _counters(word: np.dtype[Any]) -> tuple[Array, Array]:
    """Return the low and the high part of a count for each first digit."""
    bins = 2 ** min(8 * word.itemsize, FIRST_BITS)
    return np.zeros(bins, np.uint16), np.zeros(bins, np.int64)


@simd.kernel
def _count_first(words: Array, where: Array, low: Array, high: Array) -> None:
    """Add to the counts of the first digits. An empty `where` leaves nothing out."""
    words, where, low = dense(words), dense(where), dense(low)
    shift = max(8 * simd.itemsize(words) - FIRST_BITS, 0)
    if len(where):
        for i in range(len(words)):
            digit, counts = np.uint64(words[i] >> shift), where[i] != 0
            low[digit] += counts
            if low[digit] < counts:
                high[digit] += _CARRY
    else:
        for i in range(len(words)):
            digit = np.uint64(words[i] >> shift)
            low[digit] += 1
            if not low[digit]:
                high[digit] += _CARRY


@simd.kernel
def _count_later(
    words: Array, branches: Array, rows: Array, shift: int, width: int, counts: Array, tile: Array
) -> None:
    """Follow a word's first digit to a branch, and the rest of its prefix to a row of `counts`.

    Most words have branch 0, and are dropped with no test, which would often be mispredicted.
    Others with no wanted prefix go to row 0.
    """
    branches, rows, counts, tile = dense(branches), dense(rows), dense(counts), dense(tile)
    rest_mask, digit_mask = rows.shape[1] - 1, counts.shape[1] - 1
    for start in range(0, len(words), _TILE):
        kept = 0
        for word in dense(words[start : start + _TILE]):
            tile[np.uint64(kept)] = word
            kept += branches[np.uint64(word >> FIRST_BITS)] != 0
        for word in tile[:kept]:
            branch, leading = branches[np.uint64(word >> FIRST_BITS)], word >> shift
            row = rows[branch, np.uint64(leading >> width & rest_mask)]
            counts[row, np.uint64(leading & digit_mask)] += 1
