"""NumPy's masked arrays: recognizing them, and taking masks off and putting them on."""

from functools import cache
from typing import Any

import numpy as np

from xops._backends.device import Array, cache_by_type


def is_masked(array: Array) -> bool:
    """Return whether `array` is a masked array, without the cost of loading `numpy.ma`."""
    return type(array) is not np.ndarray and is_masked_type(type(array))


@cache_by_type
def is_masked_type(kind: type) -> bool:
    """Return whether `kind` is `numpy.ma.MaskedArray` or a subclass of it."""
    return (
        issubclass(kind, np.ndarray)
        and hasattr(kind, "mask")
        and issubclass(kind, np.ma.MaskedArray)
    )


def split_mask(array: Array) -> tuple[Array, Array | None]:
    """Return the plain data of any array, and its mask if it has one."""
    if not is_masked(array):
        return array, None
    mask = np.ma.getmask(array)
    return np.asarray(array), None if mask is np.ma.nomask else mask


def exclude_masked(where: Array | None, mask: Array | None) -> Array | None:
    """Return `where & ~mask`. None stands for a `where` of all True, or a mask of all False."""
    if mask is None:
        return where
    return ~mask if where is None else where & ~mask


def attach_mask(values: Array, mask: Array, fill_value: Array) -> Array:
    """Return a masked array; or for no axes a number or `masked`, as NumPy's reductions do."""
    if not values.ndim:
        return np.ma.masked if mask else values[()]
    return np.ma.MaskedArray(values, mask, fill_value=fill_value.copy())


def attach_missing(values: Array, missing: Array) -> Array:
    """Mask a new array where `missing`, which broadcasts to it, and put NaN there if it can."""
    mask = np.broadcast_to(missing, values.shape).copy()
    if values.dtype.kind in "fmM":
        values[mask] = np.nan if values.dtype.kind == "f" else "NaT"
    return attach_mask(values, mask, default_fill(values.dtype))


@cache
@np.errstate(all="ignore")
def default_fill(dtype: np.dtype[Any]) -> Any:
    """Return NumPy's default `fill_value` of a masked array, as a scalar of `dtype`.

    As it comes it is out of range for narrow dtypes. Dask then warns as it joins blocks, and a
    cluster cannot send them.
    """
    return np.asarray(np.ma.default_fill_value(dtype)).astype(dtype)[()]
