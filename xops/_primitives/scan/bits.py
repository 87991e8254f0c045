"""`Criteria` as ranges of unsigned integers, which is how kernels read floats and integers."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from xops._primitives.scan.portable import Criteria
from xops.spec.dtypes import BOOL, INTEGER, name_of


class BadBits(NamedTuple):
    """The bad words, as NumPy scalars for unsigned arithmetic that wraps around.

    Without its sign, a float's bits are those of infinity if it is infinite, and above them if it
    is NaN. So it is bad as such if `(bits & magnitude) - low <= width`, in any IEEE format.
    """

    magnitude: Any
    """All bits but the sign; for integers, none."""
    low: Any
    width: Any
    bounds: tuple[Any, Any, Any] | None
    """`(infinity, start, count)`. A word with `bits & magnitude < infinity` is bad if instead
    `key - start >= count`. Its key is its bits, with the magnitude flipped if it is negative."""


@lru_cache(maxsize=256)
def bad_bits(dtype: np.dtype[Any], criteria: Criteria) -> BadBits:
    """Return the bit patterns of bad values, or of bad parts of complex numbers."""
    part = np.zeros((), dtype if dtype.isnative else dtype.newbyteorder()).real.dtype
    word = np.dtype(f"u{part.itemsize}")
    ones = int(np.iinfo(word).max)

    def bits_of(value: Any) -> int:
        return int(np.array(value, part).view(word))

    def key_of(value: Any) -> int:
        bits = bits_of(value)
        return bits ^ magnitude if bits > magnitude else bits

    is_float = name_of(part) not in INTEGER | BOOL
    magnitude, infinity = (ones >> 1, bits_of(np.inf)) if is_float else (0, 1)
    low = high = 0
    if criteria.nan or criteria.inf:
        low = infinity if criteria.inf else infinity + 1
        high = magnitude if criteria.nan else infinity
    bounds = None
    if criteria.bounds:
        least, greatest = criteria.bounds
        start, last = key_of(least or -0.0), key_of(greatest or 0.0)  # both zeros, or neither
        count = (last - start + 1) & ones if least <= greatest else 0
        bounds = word.type(infinity), word.type(start), word.type(count)
    return BadBits(word.type(magnitude), word.type(low), word.type(high - low), bounds)
