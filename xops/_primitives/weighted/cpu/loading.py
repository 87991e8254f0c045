"""What each kernel begins with: values become keys, and weights become limbs.

Both go into `rows` of int64: keys in the first, then a row for each limb, all with a vector's room
to spare. Each operand is read once, so that later steps see no change that another thread makes.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from xops._backends.cpu import simd
from xops._backends.cpu.jit import helper
from xops._backends.cpu.lowering import VECTOR_BYTES
from xops._backends.device import HOST
from xops._primitives.select.arithmetic import rank_tolerance
from xops._primitives.select.cpu.keys import Coding, coding_of, load_keys
from xops._primitives.select.cpu.layout import Array
from xops._primitives.select.portable import as_lanes
from xops._primitives.weighted import rules
from xops._primitives.weighted.cpu import scalars
from xops._primitives.weighted.cpu.tiles import Tile, wide_type
from xops._primitives.weighted.fixed_point import max_exponent

WIDTH = VECTOR_BYTES // 8
"""The elements of a vector."""
INFINITY = int(np.float64(np.inf).view(np.int64))
"""The bits of infinity, which is the least weight where there is none."""

_MAGNITUDE = np.iinfo(np.int64).max
_MAX_EXPONENT = max_exponent(np, np.float64)
# No weight within its lane's bounds is normalized to more. One that is invalid, or has changed
# since those were found, must not make a limb overflow.
_MAX_NORMALIZED = 4.0
_NO_WHERE = np.zeros((1, 0), np.int8)

# Without fast-math, since a fused multiply-add would round otherwise than the portable code does.
for _rule in (
    rank_tolerance,
    rules.classify,
    rules.scale_factor,
    rules.normalize,
    rules.split_limb,
    rules.target,
    rules.target_limb,
    rules.falls_short,
):
    register_jitable(forceinline=True, fastmath=False, error_model="numpy")(_rule)


def as_rows(axes: tuple[int, ...], tile: Tile) -> tuple[Array, Array, Array, Coding]:
    """Return the bits of values, `where` and weights, a lane to a row, and the values' coding."""
    x, where, weights = tile
    wide = wide_type(x.dtype)
    return (
        _contiguous_lanes(axes, x, wide).view(np.int64),
        _NO_WHERE if where is None else _contiguous_lanes(axes, where, bool).view(np.int8),
        _contiguous_lanes(axes, weights, np.float64).view(np.int64),
        coding_of(wide),
    )


def _contiguous_lanes(axes: tuple[int, ...], array: Array, dtype: Any) -> Array:
    lanes: Array = as_lanes(HOST, array, axes)
    if lanes.dtype == dtype and lanes.strides[1] == lanes.itemsize:
        return lanes
    return lanes.astype(dtype, order="C")


@helper
def load(
    values: Array, where: Array, weights: Array, coding: Coding, skip_nan: bool, rows: Array
) -> tuple[int, bool, int, int]:
    """Put keys and weights in the first two rows, and return the fields of `WeightSummary`.

    The bounds are bits, whose order puts a weight that is negative or NaN at either end. What is
    left out gets the greatest key, and weight zero.
    """
    count = any_nan = 0
    least, greatest = simd.full(rows, INFINITY), simd.full(rows, 0)
    for at in range(0, len(values), WIDTH):
        keys, valid, is_nan = load_keys(values, where, at, coding)
        weight = simd.load(weights, at, min(len(values) - at, WIDTH))
        has_weight = weight & _MAGNITUDE > 0
        counted, nans, used = rules.classify(has_weight, valid | is_nan, is_nan, skip_nan)
        count += simd.count(counted)
        any_nan |= nans
        least = simd.minimum(least, simd.blend(used, weight, INFINITY))
        weight = simd.blend(used, weight, 0)
        greatest = simd.maximum(greatest, weight)
        simd.store(rows, (0, at), simd.blend(used, keys, coding.left_out))
        simd.store(rows, (1, at), weight)
    return count, any_nan != 0, simd.least(least), simd.greatest(greatest)


@helper
def to_limbs(
    rows: Array, n: int, least: float, greatest: float, base: float, resolution: float, limbs: int
) -> None:
    """Turn the `n` weights in the second row into limbs, in that row and those that follow.

    LLVM vectorizes the loop where `limbs` is a constant.
    """
    factor = rules.scale_factor(scalars, greatest, _MAX_EXPONENT)
    for at in range(n):
        weight = np.int64(rows[1, at]).view(np.float64)
        number = rules.normalize(scalars, weight, least, greatest, factor, resolution)
        number = number if number < _MAX_NORMALIZED else _MAX_NORMALIZED
        for position in range(limbs):
            limb, number = rules.split_limb(scalars, number, base, position == limbs - 1)
            rows[1 + position, at] = np.int64(limb)
