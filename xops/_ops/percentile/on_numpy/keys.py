"""Keys: signed integers that sort as the values do, so that kernels know widths, not dtypes.

A value that is left out gets the largest key of all, which no rank reaches.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xops._backends.cpu.jit import helper
from xops._ops.percentile.on_numpy import simd
from xops._ops.percentile.on_numpy.calling import vector_kernel
from xops._ops.percentile.on_numpy.layout import Array
from xops.spec import dtypes


class Coding(NamedTuple):
    """How the bits of a dtype, read as a signed integer, become keys and back."""

    flip_negative: int
    flip_other: int
    least: int
    greatest: int
    """NaN and NaT have the keys outside `least` and `greatest`."""
    left_out: int


@cache
def coding_of(dtype: np.dtype[Any]) -> Coding:
    """The coding of any dtype that is one, two, four or eight bytes wide."""
    integers = np.iinfo(key_type(dtype))
    low, high = int(integers.min), int(integers.max)
    kind = dtypes.kind_of(dtypes.name_of(dtype))
    if kind == "float":
        infinity = int(np.array(np.inf, dtype.newbyteorder("=")).view(integers.dtype))
        return Coding(high, 0, ~infinity, infinity, high)
    flip = low if kind in ("unsigned", "bool") else 0  # any byte but 0 is true; Pillow's is 255
    return Coding(flip, flip, low + (kind == "time"), high, high)


@cache
def key_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The signed integers as wide as `dtype`."""
    return np.dtype(f"i{dtype.itemsize}")


@helper
def recode(bits: int, coding: Coding) -> int:
    """The key of a value's bits, or the bits of a key's value."""
    return bits ^ (coding.flip_negative if bits < 0 else coding.flip_other)


@helper
def _recode_vector(bits: Any, coding: Coding) -> Any:
    """`recode` of each element."""
    negative = simd.xor(bits, coding.flip_negative)
    return simd.blend(bits < 0, negative, simd.xor(bits, coding.flip_other))


@helper
def load_keys(bits: Array, where: Array, at: int, coding: Coding) -> tuple[Any, int, int]:
    """A vector of keys from `bits[at]` on, the mask of those that count, and that of the NaNs.

    An empty `where` leaves nothing out.
    """
    n = min(len(bits) - at, simd.width(bits))
    keys = _recode_vector(simd.load(bits, at, n), coding)
    wanted = simd.load_mask(where, at, n, keys) if len(where) else simd.first(n)
    nan = ((keys < coding.least) | (keys > coding.greatest)) & wanted
    return simd.blend(wanted ^ nan, keys, coding.left_out), wanted ^ nan, nan


@helper
def encode(bits: Array, where: Array, coding: Coding, keys: Array) -> tuple[int, bool]:
    """Fill `keys`, up to a whole vector; return how many count, and whether one was NaN."""
    count = nans = 0
    for at in range(0, len(bits), simd.width(bits)):
        vector, counted, nan = load_keys(bits, where, at, coding)
        simd.store(keys, at, vector)
        count += simd.count(counted)
        nans |= nan
    return count, nans != 0


@vector_kernel
def decode_at(keys: Array, ranks: Array, columns: Array, coding: Coding, bits: Array) -> None:
    """Fill `bits`, (k, lanes), from keys of shape (vectors, ranks, lanes in a vector).

    `ranks` has one column for all lanes, or one for each, or else `columns` names each lane's.
    """
    vectors, _, width = keys.shape
    lanes = bits.shape[1]
    for vector in range(vectors):
        start = vector * width
        n = min(width, lanes - start)
        for row in range(len(ranks)):
            if ranks.shape[1] == 1 and n == simd.width(keys):
                found = simd.load(keys, (vector, ranks[row, 0], 0), n)
                simd.store(bits, (row, start), _recode_vector(found, coding))
                continue
            for lane in range(start, start + n):
                column = columns[lane] if len(columns) else min(lane, ranks.shape[1] - 1)
                bits[row, lane] = recode(keys[vector, ranks[row, column], lane - start], coding)
