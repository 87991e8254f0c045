"""Masked arrays: taking masks off the arguments, and putting one on the result."""

import numpy as np

from xops._backends.masks import default_fill
from xops._backends.places import Array
from xops._core.inputs import is_masked
from xops._ops.percentile.plan import Plan


def split(array: Array) -> tuple[Array, Array | None]:
    """The plain data of any argument, and its mask if it has one."""
    if not is_masked(array):
        return array, None
    mask = np.ma.getmask(array)
    return np.asarray(array), None if mask is np.ma.nomask else mask


def unless(where: Array | None, mask: Array | None) -> Array | None:
    """What is left of `where` once a mask has left its values out."""
    if mask is None:
        return where
    return ~mask if where is None else where & ~mask


def fill_value(plan: Plan) -> Array:
    """That of a masked result."""
    dtype = np.dtype(plan.dtype)
    asked = default_fill(dtype) if plan.fill_value is None else plan.fill_value
    return np.asarray(asked).astype(dtype)


def joined(values: Array, mask: Array, fill: Array) -> Array:
    """A masked result. One with no axes is a number or `masked`, as with NumPy's reductions."""
    if not values.ndim:
        return np.ma.masked if mask else values[()]
    return np.ma.MaskedArray(values, mask, fill_value=fill.copy())
