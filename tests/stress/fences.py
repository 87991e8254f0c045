"""An allocator for NumPy that sets each array against a page which nothing may touch.

Vector kernels load and store through raw addresses, which Numba's bounds check does not see. With
this, a step outside an input, a result or a scratch array kills the process. New memory holds junk,
so that a result which was never written shows too.
"""

import ctypes
import mmap
from contextlib import contextmanager
from functools import cache

import numba
import numpy as np
from numba.extending import intrinsic
from numba.types import ExternalFunction, intp

_PAGE = mmap.PAGESIZE
_OPEN, _PRIVATE = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
_JUNK = 0xA5
_SET_HANDLER = 304  # the place of PyDataMem_SetHandler in the table of NumPy's C API
_CAPSULE_NAME = b"mem_handler"


def _of_words(count):
    return intp(*[intp] * count)


_map = ExternalFunction("mmap", _of_words(6))
_unmap = ExternalFunction("munmap", _of_words(2))
_protect = ExternalFunction("mprotect", _of_words(3))
_set = ExternalFunction("memset", _of_words(3))
_copy = ExternalFunction("memmove", _of_words(3))


@intrinsic
def _pointer(typing, address):
    kind = numba.types.CPointer(intp)
    return kind(intp), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(kind)
    )


@numba.njit
def _header(data):
    return data // _PAGE * _PAGE - 2 * _PAGE


@numba.cfunc(_of_words(3))
def _calloc(fence_after, count, itemsize):
    """A block is a header page with the two sizes, a fence, the data's pages, and a fence."""
    size = max(count * itemsize, 1)
    room = -(-size // _PAGE) * _PAGE
    block = _map(0, room + 3 * _PAGE, _OPEN, _PRIVATE, -1, 0)
    if block == -1:
        return 0
    _pointer(block)[0], _pointer(block)[1] = size, room + 3 * _PAGE
    _protect(block + _PAGE, _PAGE, 0)
    _protect(block + 2 * _PAGE + room, _PAGE, 0)
    return block + 2 * _PAGE + fence_after * (room - size)


@numba.cfunc(_of_words(2))
def _malloc(fence_after, size):
    data = _calloc(fence_after, size, 1)
    return _set(data, _JUNK, size) if data else 0


@numba.cfunc(_of_words(3))
def _free(fence_after, data, size):
    return _unmap(_header(data), _pointer(_header(data))[1]) if data else 0


@numba.cfunc(_of_words(3))
def _realloc(fence_after, old, size):
    new = _malloc(fence_after, size)
    if new and old:
        _copy(new, old, min(size, _pointer(_header(old))[0]))
        _free(fence_after, old, 0)
    return new


class _Handler(ctypes.Structure):
    """NumPy's PyDataMem_Handler, whose context here says on which side the fence is."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("fence_after", ctypes.c_ssize_t),
        ("functions", ctypes.c_void_p * 4),
    )


def _python(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_object, _address = ctypes.py_object, ctypes.c_void_p
_unwrap = _python("PyCapsule_GetPointer", ctypes.POINTER(_address), _object, _address)
_wrap = _python("PyCapsule_New", _object, _address, ctypes.c_char_p, _address)
_allocate = _python("PyMem_RawMalloc", _address, ctypes.c_size_t)
_table = _unwrap(np._core._multiarray_umath._ARRAY_API, None)
_set_handler = ctypes.PYFUNCTYPE(_object, _object)(_table[_SET_HANDLER])


@cache
def _capsule(fence_after):
    """The handler is never freed, since arrays may outlive this module."""
    handler = _Handler.from_address(_allocate(ctypes.sizeof(_Handler)))
    handler.name, handler.version, handler.fence_after = b"fenced", 1, fence_after
    handler.functions[:] = [one.address for one in (_malloc, _calloc, _realloc, _free)]
    return _wrap(ctypes.addressof(handler), _CAPSULE_NAME, None)


@contextmanager
def fenced(side):
    """Fence each new array "before" its first byte or "after" its last, in xops's threads too."""
    previous = _set_handler(_capsule(side == "after"))
    try:
        yield
    finally:
        _set_handler(previous)
