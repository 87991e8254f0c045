"""The C types in which the kernels read indices and move rows."""

from collections.abc import Sequence
from math import gcd

from xops._backends.cuda import driver
from xops._backends.device import Array

_WIDEST_WORD = 16
_SIGNED = {1: "signed char", 2: "short", 4: "int", 8: "i64"}


def index_type(indices: Array) -> str:
    """Return the type of an integer array's elements."""
    return _SIGNED[indices.itemsize] if indices.dtype.kind == "i" else unsigned(indices.itemsize)


def unsigned(size: int) -> str:
    """Return the unsigned type of `size` bytes."""
    return f"u{8 * size}"


def word_size(row_bytes: int, arrays: Sequence[Array]) -> int:
    """Return the bytes of the widest load that all rows of contiguous arrays are aligned to."""
    return gcd(_WIDEST_WORD, row_bytes, *map(driver.address, arrays))
