"""The primitive under a percentile of blocks that are never held together: a histogram of bits."""

from xops._backends.places import Array, Place
from xops._core import primitive

DIGIT_BITS = 16


@primitive
def count_digits(place: Place, words: Array, leading: Array | None) -> Array:
    """How often each digit occurs in `words`, a contiguous vector of uint8, uint16 or uint32.

    A uint32 has two digits of 16 bits; a narrower word is one digit. Without `leading`, the result
    has one row, which counts the first digits. `leading` is a NumPy vector of distinct first digits
    of uint32; row `i` then counts the second digits that follow `leading[i]`. Counts are int64.
    """
    xp = place.xp
    base = 2 ** min(8 * words.itemsize, DIGIT_BITS)
    first = words >> DIGIT_BITS if words.itemsize == 4 else words
    rows = [first] if leading is None else [words[first == one] % base for one in leading.tolist()]
    counts = xp.zeros((len(rows), base), dtype=xp.int64)
    for number, digits in enumerate(rows):
        if digits.size:
            counts[number] = xp.bincount(digits, minlength=base)
    return counts
