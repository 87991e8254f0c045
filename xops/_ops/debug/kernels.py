"""The Numba kernel that scans floats as integers."""

from typing import Any

from xops._backends.cpu.jit import kernel


@kernel
def least_above(bits: Any, magnitude: Any, low: Any) -> Any:
    """The least of `(bits & magnitude) - low`, in unsigned arithmetic that wraps around."""
    word = bits.dtype.type  # Numba would widen every step to 64 bits, and halve the vectors
    least = word(~word(0))
    for i in range(bits.size):
        least = min(least, word((bits[i] & magnitude) - low))
    return least
