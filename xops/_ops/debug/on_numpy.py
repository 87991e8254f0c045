"""The scan on the host: one read, on all threads, of the values' bits."""

from typing import Any

import numpy as np

from xops._backends.cpu import has_numba, threads
from xops._backends.places import Array, Place
from xops._core.inputs import is_masked
from xops._ops.debug.scanning import bad_bits

# Below this many elements the kernel saves microseconds, which do not repay loading Numba.
_SMALLEST = 2**16
# Bytes in a thread's piece: enough to hide the cost of handing it over.
_PIECE = 2**22
# The same where the layout needs a copy, which should stay in the cache.
_COPIED_PIECE = 2**19


def any_found(place: Place, x: Array, nan: bool, inf: bool) -> Any:
    if x.size < _SMALLEST or is_masked(x) or x.dtype.char in "gG" or not has_numba():
        return NotImplemented
    from xops._backends.cpu.jit import read_only
    from xops._ops.debug.kernels import least_above

    x = _in_memory_order(x)
    native = x.dtype.newbyteorder("=") if not x.dtype.isnative else x.dtype
    magnitude, low, width = bad_bits(native, nan, inf)

    def scan(key: tuple[Any, ...]) -> bool:
        piece = x[key] if direct else np.array(x[key], native, order="C")
        bits = read_only(piece.reshape(-1).view(low.dtype))
        return least_above(bits, magnitude, low) <= width

    direct = x.flags.c_contiguous and x.flags.aligned and x.dtype.isnative
    size = (_PIECE if direct else _COPIED_PIECE) // x.itemsize
    return any(threads.spread(scan, threads.boxes(x.shape, size)))


def _in_memory_order(x: Array) -> Array:
    """A view of each stored element once, in the order of their addresses."""
    if x.flags.c_contiguous:
        return x
    x = x[tuple(slice(None, None, np.sign(step)) if step else slice(1) for step in x.strides)]
    return x.transpose(np.argsort(x.strides)[::-1])
