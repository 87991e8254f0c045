"""Counting digits. For a lane of 8 or 16 bits, one such read finds any number of ranks."""

import operator
from functools import reduce

import numpy as np

from xops._backends.cpu import simd
from xops._backends.cpu.jit import dense
from xops._backends.device import DeviceContext
from xops._primitives.select.cpu import passes
from xops._primitives.select.cpu.groups import per_thread
from xops._primitives.select.cpu.layout import Array, Lanes
from xops._primitives.select.digits import FIRST_BITS
from xops._primitives.select.portable import Ranks


def find_keys(lane: Lanes, ranks: Ranks) -> tuple[Array, int, bool]:
    """Return the keys at the ranks of a lane of 8 or 16 bits, how many count, and if one is NaN."""
    half, words = 2 ** (8 * lane.x.itemsize - 1), f"u{lane.x.itemsize}"
    table, tables = per_thread(lambda: np.zeros(2 * half, np.int64))
    count, has_nan = passes.read_keys(lane, lambda keys: _count_first(keys.view(words), 0, table()))
    counts = reduce(operator.iadd, tables.values())
    stops = np.cumsum(np.roll(counts, half))  # negative keys go first
    return stops.searchsorted(ranks(np.array([count]))[:, 0], "right") - half, count, has_nan


def count_digits(
    ctx: DeviceContext, words: Array, prefixes: Array, known: int, width: int
) -> Array:
    """Run the primitive `count_digits` in kernels."""
    shift = 8 * words.itemsize - known - width
    counts = np.zeros((1 + len(prefixes), 2**width), np.int64)
    if not known:
        _count_first(words, shift, counts[1])
        return counts[1:]
    rest = known - FIRST_BITS
    firsts, branch = np.unique(prefixes >> rest, return_inverse=True)
    branches = np.zeros(2**FIRST_BITS, np.uint32)
    branches[firsts] = np.arange(1, 1 + len(firsts))
    rows = np.zeros((1 + len(firsts), 2**rest), np.uint32)
    rows[1 + branch, prefixes % 2**rest] = np.arange(1, 1 + len(prefixes))
    _count_later(words, branches, rows, shift, width, counts)
    return counts[1:]


@simd.kernel
def _count_first(words: Array, shift: int, counts: Array) -> None:
    words, counts = dense(words), dense(counts)
    for i in range(len(words)):
        counts[np.uint64(words[i] >> shift)] += 1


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
