"""Calling the vector kernels: one compiled version for all layouts."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from xops._backends.cpu.jit import entry, lean_kernel


def vector_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that is compiled for each dtype of its first array, whatever the strides and flags.

    The types of all other arguments must follow from that one: nothing checks them.
    """
    dispatcher = lean_kernel(function)
    compiled: dict[Any, Any] = {}

    @wraps(function)
    def call(*arguments: Any) -> Any:
        dtype = arguments[0].dtype
        if dtype not in compiled:
            compiled[dtype] = entry(dispatcher, *arguments, any_strides=True)
        return compiled[dtype](*arguments)

    return call
