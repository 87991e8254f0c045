"""Arrays in the form that kernels read them: as bytes at an address."""

from typing import Any

import numpy as np

from xops._backends.cpu import threads
from xops._backends.places import Array

# The bytes that a thread takes at a time. Fewer balance the load better, more cost fewer calls.
PIECE_BYTES = 2**22

# Rows up to this wide are copied by code that is compiled for their width, and wider by memcpy.
_NARROW_BYTES = 32

# The bytes to repack at a time: source and target should both stay in the L2 cache.
_REPACK_BYTES = 2**18


def address(array: Array) -> int:
    """Where `array` starts. Whoever uses that must keep the array alive."""
    return array.ctypes.data


def fixed_width(width: int) -> tuple[int, ...]:
    """An argument whose type, and so its length, is constant in a kernel; empty for wide rows."""
    return (0,) * width if width <= _NARROW_BYTES else ()


def packed(rows: Array, dtype: Any) -> Array:
    """`rows` in `dtype`, with each row in one piece of memory. The step between them is free."""
    if rows.dtype == dtype and rows[:1].flags.c_contiguous:
        return rows
    copy = np.empty(rows.shape, dtype)
    spans = threads.spans(len(rows), _REPACK_BYTES // max(copy[:1].nbytes, 1) + 1)
    threads.spread(lambda span: np.copyto(copy[span], rows[span]), spans)
    return copy
