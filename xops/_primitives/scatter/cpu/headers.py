"""Arrays and tuples of them by `id`, for kernels.

To ask an array for its address takes Python a microsecond, as long as a kernel needs for 2000 rows.
So kernels read what NumPy's C interface does, whose offsets are fixed in every compiled extension.
Whoever passes an `id` must keep the object alive, and an array must be an `np.ndarray`.
"""

import numpy as np

from xops._backends.cpu.intrinsics import load
from xops._backends.cpu.jit import helper

_ITEMS = tuple.__basicsize__
_DATA, _RANK, _SHAPE, _STRIDES = range(object.__basicsize__, object.__basicsize__ + 32, 8)


@helper
def item(arrays: int, number: int) -> int:
    """The `id` of an item of a tuple."""
    return load(arrays + _ITEMS, number, 0)


@helper
def start(array: int) -> int:
    """The address of the first element."""
    return load(array + _DATA, 0, 0)


@helper
def rank(array: int) -> int:
    """The number of axes."""
    return load(array + _RANK, 0, np.int32(0))


@helper
def line(array: int, first: int, stop: int, step: int) -> tuple[int, int, bool]:
    """Some axes as one: its length, its step, and whether all its elements are that far apart.

    A line that is too short to have a step is given `step`.
    """
    shape, strides = load(array + _SHAPE, 0, 0), load(array + _STRIDES, 0, 0)
    count, even = 1, True
    for axis in range(stop - 1, first - 1, -1):
        length, stride = load(shape, axis, 0), load(strides, axis, 0)
        if length > 1:
            step = stride if count == 1 else step
            even &= stride == step * count
        count *= length
    return count, step, even
