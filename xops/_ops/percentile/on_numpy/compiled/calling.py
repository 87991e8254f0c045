"""Calling the vector kernels: one compiled version for all layouts."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
import numpy as np
from numba import types

from xops._backends.cpu.jit import lean_kernel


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
