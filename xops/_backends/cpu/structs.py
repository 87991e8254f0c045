"""The C structs of CPython and NumPy that compiled code reads, verified at first use.

Asking an array for its address takes Python a microsecond, so kernels take the object and read the
field. Whoever passes an object must keep it alive, and must first ask `offsets_are_valid`.
"""

import ctypes
from functools import cache

import numpy as np

_WORD = 8
_HEAD = object.__basicsize__

TUPLE_ITEMS = tuple.__basicsize__
"""The byte offset of a tuple's first item."""
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_STRIDES = range(_HEAD, _HEAD + 4 * _WORD, _WORD)
"""Byte offsets in `PyArrayObject`. `ndim` is an int32, and the others are pointers."""


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`."""

    _fields_ = (
        ("head", ctypes.c_byte * _HEAD),
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_ssize_t)),
        ("data", ctypes.POINTER(ctypes.c_ssize_t)),
        ("ntypes", ctypes.c_int),
    )


@cache
def offsets_are_valid() -> bool:
    """Return whether arrays and tuples have their fields at the offsets above."""
    array = np.empty((3, 5, 7), np.int16)[1:]
    items = None, array
    # The pointers to shape and strides are followed only once the fields before them are right.
    return (
        ctypes.sizeof(ctypes.c_void_p) == _WORD
        and _read_words(id(items) + TUPLE_ITEMS, 2) == (id(None), id(array))
        and _read_words(id(array) + ARRAY_DATA, 1) == (array.ctypes.data,)
        and ctypes.c_int32.from_address(id(array) + ARRAY_NDIM).value == array.ndim
        and [
            _read_words(address, array.ndim) for address in _read_words(id(array) + ARRAY_SHAPE, 2)
        ]
        == [array.shape, array.strides]
    )


def inner_loop(ufunc: np.ufunc, types: str) -> tuple[int, int] | None:
    """Return the addresses of a ufunc's loop for `types`, such as "dd->d", and of its data.

    Return None if there is no such loop, or if the struct is not laid out as expected.
    """
    struct = _Ufunc.from_address(id(ufunc))
    is_valid = all(
        getattr(struct, name) == getattr(ufunc, name) for name in ("nin", "nout", "nargs", "ntypes")
    )
    if not is_valid or types not in ufunc.types:
        return None
    position = ufunc.types.index(types)
    if not struct.functions[position]:
        return None
    return struct.functions[position], struct.data[position] if struct.data else 0


def _read_words(address: int, count: int) -> tuple[int, ...]:
    return tuple((ctypes.c_ssize_t * count).from_address(address))
