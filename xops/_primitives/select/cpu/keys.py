"""Keys: signed integers that sort as the values do, so that kernels know widths, not dtypes.

A value that is left out gets the largest key of all, which no rank reaches.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xops._backends.cpu import simd
from xops._backends.cpu.jit import dense, helper
from xops._primitives.select.cpu.layout import Array
from xops.spec import dtypes

# The processor's own prefetch stops at each page, and so falls behind memory.
_VECTORS_AHEAD = 64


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
    """The coding of what kernels read for `dtype`."""
    dtype = read_as(dtype)
    integers = np.iinfo(key_type(dtype))
    low, high = int(integers.min), int(integers.max)
    kind = dtypes.kind_of(dtypes.name_of(dtype))
    if kind == "float":
        infinity = int(np.array(np.inf, dtype).view(integers.dtype))
        return Coding(high, 0, ~infinity, infinity, high)
    flip = low if kind in ("unsigned", "bool") else 0  # any byte but 0 is true; Pillow's is 255
    return Coding(flip, flip, low + (kind == "time"), high, high)


@cache
def key_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The signed integers that hold the keys of `dtype`."""
    return np.dtype(f"i{read_as(dtype).itemsize}")


def read_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What kernels read for `dtype`: it in native byte order, or longdouble rounded to float64."""
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")


@helper
def recode(bits: int, coding: Coding) -> int:
    """The key of a value's bits, or the bits of a key's value."""
    return bits ^ (coding.flip_negative if bits < 0 else coding.flip_other)


@helper
def recode_vector(bits: Any, coding: Coding) -> Any:
    """`recode` of each element."""
    negative = simd.xor(bits, coding.flip_negative)
    return simd.blend(bits < 0, negative, simd.xor(bits, coding.flip_other))


@helper
def load_keys(bits: Array, where: Array, at: int, coding: Coding) -> tuple[Any, int, int]:
    """A vector of keys from `bits[at]` on, the mask of those that count, and that of the NaNs.

    An empty `where` leaves nothing out.
    """
    return load_first_keys(bits, where, at, min(len(bits) - at, simd.width(bits)), coding)


@helper
def load_first_keys(
    bits: Array, where: Array, at: int, n: int, coding: Coding
) -> tuple[Any, int, int]:
    """`load_keys` of `n` values. It is twice as fast where `n` is known to fill the vector."""
    keys = recode_vector(simd.load(bits, at, n), coding)
    wanted = simd.load_mask(where, at, n, keys) if len(where) else simd.first(n)
    counted = simd.within(keys, coding.least, coding.greatest) & wanted
    return simd.blend(counted, keys, coding.left_out), counted, wanted ^ counted


@helper
def encode(bits: Array, where: Array, coding: Coding, keys: Array) -> tuple[int, bool]:
    """Fill `keys`, up to a whole vector; return how many count, and whether one was NaN."""
    bits, keys, width = dense(bits), dense(keys), simd.width(bits)
    last, count, nans = len(bits) - len(bits) % width, 0, 0
    for at in range(0, last, width):
        simd.prefetch(bits, at + _VECTORS_AHEAD * width)
        vector, counted, nan = load_first_keys(bits, dense(where), at, width, coding)
        simd.store(keys, at, vector)
        count, nans = count + simd.count(counted), nans | nan
    if last < len(bits):
        vector, counted, nan = load_keys(bits, where, last, coding)
        simd.store(keys, last, vector)
        count, nans = count + simd.count(counted), nans | nan
    return count, nans != 0
