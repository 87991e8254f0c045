"""Calling the vector kernels: one compiled version for all layouts, and room to work in."""

from collections.abc import Callable
from functools import wraps
from math import prod
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from xops._backends.cpu.jit import kernel
from xops._ops.percentile.on_numpy.layout import Array
from xops._ops.percentile.on_numpy.lowering import VECTOR_BYTES


def vector_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that is compiled anew for its arrays' dtypes, but not for their strides or flags.

    It allocates nothing, and so can do without reference counts and their atomic updates.
    """
    dispatcher = kernel(function)
    dispatcher.targetoptions["_nrt"] = False
    compiled: dict[Any, Any] = {}

    def general(argument: Any) -> Any:
        if isinstance(argument, np.ndarray):
            return types.Array(numba.from_dtype(argument.dtype), argument.ndim, "A")
        return numba.typeof(argument)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        dtypes = tuple([array.dtype for array in arguments if isinstance(array, np.ndarray)])
        if dtypes not in compiled:
            compiled[dtypes] = dispatcher.compile(tuple(map(general, arguments)))
        return compiled[dtypes](*arguments)

    return call


@intrinsic
def dense(typing: Any, array: Any) -> Any:
    """A C-contiguous array, typed as such so that LLVM can vectorize plain loops over it."""
    return array.copy(layout="C")(array), lambda _, __, ___, args: args[0]


def scratch(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An empty array that starts on a cache line; a vector across two takes twice as long."""
    room = np.empty(prod(shape) * dtype.itemsize + VECTOR_BYTES, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % VECTOR_BYTES)
