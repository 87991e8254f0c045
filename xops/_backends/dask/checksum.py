"""Noticing that an array which is computed more than once did not come out the same."""

import zlib
from datetime import date
from os import PathLike
from typing import Any

import numpy as np
from dask.base import tokenize

from xops._backends.dask.blocks import unpack_block
from xops._backends.device import HOST, Array, context_of, library_of, to_host
from xops._backends.masked import split_mask
from xops.spec import DomainError

# Words are summed in this many columns, which takes no longer than reading them, and the sums are
# hashed. It is prime so that the rows of an image do not line up.
_COLUMNS = 4099
# Dask's tokens of these depend on their values alone.
_PLAIN_VALUES = int, float, complex, str, bytes, slice, date, PathLike, type(None)
_TOKENIZED_LIBRARIES = "pandas", "xarray"


def checksum(values: Array, seed: int = 0) -> int:
    """Hash a contiguous vector of real numbers, continuing from `seed`."""
    if values.itemsize > 8:  # a longdouble, whose padding holds anything
        rounded = values.astype(np.float64)
        return checksum((values - rounded).astype(np.float64), checksum(rounded, seed))
    # The widest words are summed fastest, but only the host can read them from any address.
    width = 8 if context_of(values) is HOST else values.itemsize
    summed = values.size - values.size % (_COLUMNS * width // values.itemsize)
    if summed:
        sums = values[:summed].view(f"u{width}").reshape(-1, _COLUMNS).sum(axis=0)
        seed = zlib.crc32(to_host(sums).tobytes(), seed)
    return zlib.crc32(to_host(values[summed:]).tobytes(), seed)


class NotComparable(Exception):
    """A task's result is or holds an object, such as an open file, that cannot be summarized."""


@np.errstate(all="ignore")
def fingerprint(result: Any) -> Any:
    """Summarize the data in a task's result, or raise `NotComparable`."""
    result = unpack_block(result)
    library = library_of(type(result))
    if isinstance(result, list | tuple | dict):
        return [*map(fingerprint, result.items() if isinstance(result, dict) else result)]
    if isinstance(result, _PLAIN_VALUES) or library in _TOKENIZED_LIBRARIES:
        return tokenize(result)
    if library in ("torch", "jax", "PIL"):  # what loaders of images and samples return
        return fingerprint(_as_numpy(result))
    if library not in ("numpy", "cupy") or not hasattr(result, "ravel"):
        raise NotComparable
    if hasattr(type(result), "unmasked"):  # astropy's
        result = np.ma.MaskedArray(result.unmasked, result.mask)
    data, mask = split_mask(result)
    data = np.asarray(data) if library == "numpy" else data
    if mask is not None:  # anything may lie under a mask
        zero: Array = np.zeros((), data.dtype)
        return fingerprint([np.ma.MaskedArray(data, mask).filled(zero), mask])
    if data.dtype.kind == "c":
        return fingerprint([data.real, data.imag])
    if data.dtype.names:  # and between fields
        return fingerprint([data[name] for name in data.dtype.names])
    if data.dtype.kind in "OSTU":
        return tokenize(data)
    with context_of(data).current():
        return data.shape, checksum(data.ravel())


def _as_numpy(result: Any) -> Array:
    if not (hasattr(result, "__dlpack__") or hasattr(result, "__array_interface__")):
        raise NotComparable
    try:
        return np.asarray(result)
    except (TypeError, RuntimeError) as error:  # on a GPU, or in need of a gradient
        raise NotComparable from error


def check_unchanged(first: Any, again: Any) -> None:
    """Raise unless two reads found the same."""
    if first != again:
        raise DomainError(
            "the data changed between two reads; a large Dask array is computed once for each "
            "pass over it and for its other uses, so call persist() on one that does not always "
            "come out the same"
        )
