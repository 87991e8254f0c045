"""How the result of a formula lies in memory."""

from collections.abc import Sequence

from xops._backends.device import Array
from xops._backends.strides import memory_order


def result_order(arrays: Sequence[Array], shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the result's axes, outermost first, as the first operand that fills it has them."""
    for array in arrays:
        if array.shape == shape and 0 not in array.strides:
            return memory_order(shape, array.strides)
    return tuple(range(len(shape)))
