"""Calling the vector kernels: one compiled version for all layouts, and room to work in."""

from collections.abc import Callable
from ctypes import addressof, c_char
from functools import wraps
from math import prod
from typing import Any

import numba
import numpy as np
from numba import types

from xops._backends.cpu.jit import lean_kernel
from xops._ops.percentile.on_numpy.compiled.lowering import VECTOR_BYTES
from xops._ops.percentile.on_numpy.layout import Array


def vector_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that is compiled for each dtype of its first array, whatever the strides and flags.

    The types of all other arguments must follow from that one: nothing checks them.
    """
    dispatcher = lean_kernel(function)
    compiled: dict[Any, Any] = {}

    def general(argument: Any) -> Any:
        if isinstance(argument, np.ndarray):
            return types.Array(numba.from_dtype(argument.dtype), argument.ndim, "A")
        return numba.typeof(argument)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        dtype = arguments[0].dtype
        if dtype not in compiled:
            compiled[dtype] = dispatcher.compile(tuple(map(general, arguments)))
        return compiled[dtype](*arguments)

    return call


def scratch(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An empty array that starts on a cache line; a vector across two takes twice as long."""
    room = np.empty(prod(shape) * dtype.itemsize + VECTOR_BYTES, np.uint8)
    return np.ndarray(shape, dtype, room, -addressof(c_char.from_buffer(room.data)) % VECTOR_BYTES)
