"""The Numba kernel that scans floats as integers."""

from typing import Any

from numba.extending import intrinsic

from xops._backends.cpu.jit import dense, helper, lean_kernel


@lean_kernel
def any_between(rows: Any, mask: Any, magnitude: int, low: int, width: int, swap: Any) -> bool:
    """Whether `bits & magnitude` is from `low` to `low + width` where `mask`, if any, is false.

    `swap` is True if bytes are swapped, and otherwise None, which Numba compiles away.
    """
    adjacent = rows.strides[1] == rows.itemsize and (mask is None or mask.strides[1] == 1)
    for i in range(len(rows)):
        if mask is None and adjacent:
            least = _least_above(dense(rows[i]), None, magnitude, low, swap)
        elif mask is None:
            least = _least_above(rows[i], None, magnitude, low, swap)
        elif adjacent:
            least = _least_above(dense(rows[i]), dense(mask[i]), magnitude, low, swap)
        else:
            least = _least_above(rows[i], mask[i], magnitude, low, swap)
        if least <= rows.dtype.type(width):
            return True
    return False


@helper
def _least_above(bits: Any, mask: Any, magnitude: int, low: int, swap: Any) -> Any:
    """The least of `(bits & magnitude) - low`, in unsigned arithmetic that wraps around."""
    word = bits.dtype.type  # Numba would widen every step to 64 bits, and halve the vectors
    least = word(~word(0))
    for i in range(bits.size):
        value = bits[i] if swap is None else _swapped(bits[i])
        if mask is not None:
            value = word(0) if mask[i] else value
        least = min(least, word((value & word(magnitude)) - word(low)))
    return least


@intrinsic
def _swapped(typing: Any, word: Any) -> Any:
    return word(word), lambda _, builder, __, arguments: builder.bswap(*arguments)
