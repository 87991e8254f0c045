"""Histograms of 8- and 16-bit digits."""

import numpy as np

from xops._ops.percentile.counting import DIGIT_BITS
from xops._ops.percentile.on_numpy import simd
from xops._ops.percentile.on_numpy.layout import Array


def count_digits(words: Array, leading: Array | None) -> Array:
    base = 2 ** min(8 * words.itemsize, DIGIT_BITS)
    counts = np.zeros((1 if leading is None else len(leading), base), np.int64)
    if leading is None:
        add_first_digits(words, counts[0])
    else:
        rows = np.full(base, -1, np.int32)
        rows[leading] = np.arange(len(leading))
        _add_second_digits(words, rows, counts)
    return counts


@simd.vector_kernel
def add_first_digits(words: Array, counts: Array) -> None:
    shift = DIGIT_BITS if simd.width(words) * 4 == simd.VECTOR_BYTES else 0
    for i in range(len(words)):
        counts[np.uint64(words[i] >> shift)] += 1


@simd.vector_kernel
def _add_second_digits(words: Array, rows: Array, counts: Array) -> None:
    for i in range(len(words)):
        row = rows[np.uint64(words[i] >> DIGIT_BITS)]
        if row >= 0:
            counts[row, np.uint16(words[i])] += 1
