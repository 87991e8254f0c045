"""How the result of a formula lies in memory, and its operands beside it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xops._backends.cpu.memory import aligned_empty
from xops._backends.device import Array
from xops._backends.strides import memory_order

# Bytes of a result from which starting on a cache line saves more time than it takes.
_ALIGNED_FROM = 2**18


def result_order(arrays: Sequence[Array], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes of the result, outermost first, as the first operand that fills it has them."""
    for one in arrays:
        if one.shape == shape and 0 not in one.strides:
            return memory_order(shape, one.strides)
    return tuple(range(len(shape)))


class Layout(NamedTuple):
    """A dense NumPy array, with its axes in memory in this order."""

    shape: tuple[int, ...]
    order: tuple[int, ...]

    @classmethod
    def of_result(cls, arrays: Sequence[Array]) -> "Layout":
        shapes = {one.shape for one in arrays if one.ndim}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        return cls(shape, result_order(arrays, shape))

    def steps(self, operand: Array) -> list[tuple[int, int]]:
        """The length of each axis, innermost first, and the bytes that `operand` moves along it."""
        lacking = len(self.shape) - operand.ndim
        shape, strides = (1,) * lacking + operand.shape, (0,) * lacking + operand.strides
        return [(self.shape[axis], strides[axis] * (shape[axis] > 1)) for axis in self.order[::-1]]

    def maker(self, dtype: np.dtype[Any]) -> Callable[[], Array]:
        """What makes such an array, empty."""
        strides, size = [*self.shape], dtype.itemsize
        for axis in reversed(self.order):
            strides[axis], size = size, size * self.shape[axis]
        shape, byte = self.shape, np.dtype(np.uint8)
        if size < _ALIGNED_FROM:
            return lambda: np.ndarray(shape, dtype, None, 0, strides)
        return lambda: np.ndarray(shape, dtype, aligned_empty((size,), byte), 0, strides)
