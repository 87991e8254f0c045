"""Histograms of 8- and 16-bit digits."""

import operator
from functools import reduce

import numpy as np

from xops._ops.percentile.counting import DIGIT_BITS
from xops._ops.percentile.on_numpy import passes
from xops._ops.percentile.on_numpy.calling import dense, vector_kernel
from xops._ops.percentile.on_numpy.keys import coding_of
from xops._ops.percentile.on_numpy.layout import Array, Lanes
from xops._ops.percentile.on_numpy.quickselect import encode_rows
from xops._ops.percentile.selection import Ranks


def count_digits(words: Array, leading: Array | None) -> Array:
    base = 2 ** min(8 * words.itemsize, DIGIT_BITS)
    counts = np.zeros((1 if leading is None else len(leading), base), np.int64)
    if leading is None:
        _add_first_digits(words, max(8 * words.itemsize - DIGIT_BITS, 0), counts[0])
    else:
        rows = np.full(base, -1, np.int32)
        rows[leading] = np.arange(len(leading))
        _add_second_digits(words, DIGIT_BITS, rows, counts)
    return counts


def find_keys(lane: Lanes, ranks: Ranks) -> tuple[Array, int, bool]:
    """The keys at the ranks of a lane of 8 or 16 bits, how many count, and whether one was NaN."""
    coding, half = coding_of(lane.x.dtype), 2 ** (8 * lane.x.itemsize - 1)

    def visit(counts: Array, bits: Array, where: Array) -> tuple[int, bool]:
        keys, count, nans = encode_rows(bits[None], where[None], coding)
        _add_first_digits(keys[0, : len(bits)].view(f"u{bits.itemsize}"), 0, counts)
        return int(count[0]), bool(nans[0])

    found, count, has_nan = passes.fold(
        lane, lambda: np.zeros(2 * half, np.int64), visit, takes_room=True
    )
    stops = np.cumsum(np.roll(reduce(operator.iadd, found), half))
    return stops.searchsorted(ranks(np.array([count]))[:, 0], "right") - half, count, has_nan


@vector_kernel
def _add_first_digits(words: Array, shift: int, counts: Array) -> None:
    words, counts = dense(words), dense(counts)
    for i in range(len(words)):
        counts[np.uint64(words[i] >> shift)] += 1


@vector_kernel
def _add_second_digits(words: Array, shift: int, rows: Array, counts: Array) -> None:
    words, rows, counts = dense(words), dense(rows), dense(counts)
    for i in range(len(words)):
        row = rows[np.uint64(words[i] >> shift)]
        if row >= 0:
            counts[row, np.uint64(words[i] & ~(-1 << shift))] += 1
