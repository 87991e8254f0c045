"""What each kernel begins with: values become keys, and weights the digits of `FixedPoint`.

Both go into `rows` of int64: the keys in the first, then a row for each digit. Rows have a
vector's room to spare. What is left out has the greatest key, and weighs nothing.
"""

from typing import Any

import numpy as np

from xops._backends.cpu import simd
from xops._backends.cpu.jit import helper
from xops._backends.device import HOST
from xops._primitives.select.cpu.keys import Coding, coding_of, load_keys
from xops._primitives.select.cpu.layout import Array
from xops._primitives.select.portable import as_lanes
from xops._primitives.weighted.cpu import vectors
from xops._primitives.weighted.cpu.vectors import WIDTH

INFINITY = int(np.float64(np.inf).view(np.int64))
_MINUS_ZERO = int(np.float64(-0.0).view(np.int64))
_ALL = np.zeros((1, 0), np.int8)


def wide_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of eight bytes in which the kernels read values. It rounds only longdouble."""
    if dtype.itemsize == 8:
        return dtype.newbyteorder("=")
    return np.dtype(np.int64 if dtype.kind in "biu" else np.float64)


def operands(
    axes: tuple[int, ...], x: Array, where: Array | None, weights: Array
) -> tuple[Array, Array, Array, Coding]:
    """The bits of values, `where` and weights, in contiguous rows, and the values' coding."""
    wide = wide_type(x.dtype)
    wanted = _ALL if where is None else _rows(axes, where, bool).view(np.int8)
    return (
        _rows(axes, x, wide).view(np.int64),
        wanted,
        _rows(axes, weights, np.float64).view(np.int64),
        coding_of(wide),
    )


def _rows(axes: tuple[int, ...], array: Array, dtype: Any) -> Array:
    lanes: Array = as_lanes(HOST, array, axes)
    if lanes.dtype == dtype and lanes.strides[1] == lanes.itemsize:
        return lanes
    return lanes.astype(dtype, order="C")


@helper
def survey(
    bits: Array, where: Array, weights: Array, coding: Coding, skip_nan: bool, rows: Array
) -> tuple[int, bool, int, int]:
    """Put keys and weights in the first two rows, and return the fields of `Survey`.

    Weights are compared by their bits, which puts one that is negative or NaN at either end.
    """
    count = nans = 0
    least, most = vectors.full(INFINITY), vectors.full(0)
    for at in range(0, len(bits), WIDTH):
        keys, counted, nan = load_keys(bits, where, at, coding)
        weight = simd.load(weights, at, min(len(bits) - at, WIDTH))
        present = ~((weight == 0) | (weight == _MINUS_ZERO))
        count += simd.count(counted & present)
        nans |= nan & present
        weighs = (counted if skip_nan else counted | nan) & present
        least = vectors.minimum(least, simd.blend(weighs, weight, INFINITY))
        weight = simd.blend(weighs, weight, 0)
        most = vectors.maximum(most, weight)
        simd.store(rows, (0, at), simd.blend(weighs, keys, coding.left_out))
        simd.store(rows, (1, at), weight)
    return count, nans != 0, vectors.least(least), vectors.greatest(most)


@helper
def is_sound(least: int, most: int) -> bool:
    """Whether weights with these bounds can become digits."""
    return least >= 0 and most < INFINITY


@helper
def split(rows: Array, n: int, least: int, most: int, bits: int, places: int) -> None:
    """`FixedPoint.digits` of the `n` weights in the second row, into that and those below."""
    base = np.float64(1 << bits)
    factor, floor = 0.0, 1.0
    if least != most:
        exponent = np.floor(np.log2(np.int64(most).view(np.float64)))
        factor, floor = two_to(min(max(-int(exponent), -1022), 1022)), two_to(-bits * places)
    for at in range(0, n, WIDTH):
        weight = simd.load(rows, (1, at), WIDTH)
        number = vectors.maximum(vectors.times(weight, factor), np.float64(floor).view(np.int64))
        number = simd.blend(weight > 0, number, 0)
        for place in range(1, places):
            digit, number = vectors.part_at_floor(vectors.times(number, base))
            simd.store(rows, (place, at), digit)
        simd.store(rows, (places, at), vectors.part_at_nearest(vectors.times(number, base))[0])


@helper
def two_to(power: int) -> float:
    return np.int64(1023 + power << 52).view(np.float64)
