"""Counting digits. For a lane of 8 or 16 bits, one such read finds any number of ranks."""

import operator
from functools import reduce

import numpy as np

from xops._backends.cpu import simd
from xops._backends.cpu.jit import dense
from xops._backends.cpu.threads import per_thread
from xops._backends.device import HOST, DeviceContext
from xops._backends.tiling import split_range
from xops._primitives.select.cpu import passes
from xops._primitives.select.cpu.keys import coding_of, key_type
from xops._primitives.select.cpu.layout import Array, Lanes
from xops._primitives.select.cpu.packing import NO_WHERE
from xops._primitives.select.digits import FIRST_BITS
from xops._primitives.select.keys import from_keys
from xops._primitives.select.portable import Ranks

# So many fit a table of uint32, which takes half as much of the cache as one of int64.
_MOST_WORDS = 2**31


def find_keys(lane: Lanes, ranks: Ranks) -> tuple[Array, int, bool]:
    """Return the keys at the ranks of a lane of 8 or 16 bits, how many count, and if one is NaN."""
    word = np.dtype(f"u{lane.x.itemsize}")
    bins, coding = 2 ** (8 * word.itemsize), coding_of(lane.dtype)
    table, tables = per_thread(lambda: np.zeros(bins, np.int64))

    def visit(bits: Array, where: Array) -> None:
        np.add(table(), _count(bits[0].view(word), where[0], 0, bins), out=table())

    passes.read(lane, visit)
    counts = reduce(operator.iadd, tables.values())
    keys = np.arange(coding.least, coding.greatest + 1, dtype=key_type(word))
    stops = np.cumsum(counts.take(from_keys(HOST, keys, lane.dtype).view(word)))
    count = int(stops[-1])
    at = stops[:-1].searchsorted(ranks(np.array([count]))[:, 0], "right")
    return keys[at], count, count < counts.sum()


def count_digits(
    ctx: DeviceContext, words: Array, prefixes: Array, known: int, width: int
) -> Array:
    """Run the primitive `count_digits` in kernels."""
    shift = 8 * words.itemsize - known - width
    if not known:
        tables = (
            _count(words[part], NO_WHERE[0], shift, 2**width)
            for part in split_range(len(words), _MOST_WORDS)
        )
        return sum(tables, np.zeros((1, 2**width), np.int64))
    counts = np.zeros((1 + len(prefixes), 2**width), np.int64)
    rest = known - FIRST_BITS
    firsts, branch = np.unique(prefixes >> rest, return_inverse=True)
    branches = np.zeros(2**FIRST_BITS, np.uint32)
    branches[firsts] = np.arange(1, 1 + len(firsts))
    rows = np.zeros((1 + len(firsts), 2**rest), np.uint32)
    rows[1 + branch, prefixes % 2**rest] = np.arange(1, 1 + len(prefixes))
    _count_later(words, branches, rows, shift, width, counts)
    return counts[1:]


def _count(words: Array, where: Array, shift: int, bins: int) -> Array:
    """Return how often each first digit occurs. An empty `where` leaves nothing out."""
    counts = np.zeros(bins, np.uint32)
    _count_first(words, where, shift, counts)
    return counts


@simd.kernel
def _count_first(words: Array, where: Array, shift: int, counts: Array) -> None:
    words, where, counts = dense(words), dense(where), dense(counts)
    for i in range(len(words)):
        counts[np.uint64(words[i] >> shift)] += where[i] != 0 if len(where) else True


@simd.kernel
def _count_later(
    words: Array, branches: Array, rows: Array, shift: int, width: int, counts: Array
) -> None:
    """Follow a word's first digit to a branch, and the rest of its prefix to a row of `counts`.

    Words with another prefix go to branch 0 or row 0, since a test would often be mispredicted.
    """
    words, branches, rows, counts = dense(words), dense(branches), dense(rows), dense(counts)
    rest_mask, digit_mask = rows.shape[1] - 1, counts.shape[1] - 1
    for i in range(len(words)):
        word = words[i]
        leading = word >> shift
        row = rows[branches[np.uint64(word >> FIRST_BITS)], np.uint64(leading >> width & rest_mask)]
        counts[row, np.uint64(leading & digit_mask)] += 1
