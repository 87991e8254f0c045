"""The primitive under a percentile of blocks that are never held together: a histogram of bits."""

from xops._backends.places import Array, Place
from xops._core import primitive

FIRST_BITS = 16
"""The width of a word's first digit, unless the word is narrower."""


@primitive
def count_digits(place: Place, words: Array, prefixes: Array, known: int, width: int) -> Array:
    """For each prefix of `known` bits, how often each digit of `width` bits follows it in `words`.

    `words` is a contiguous vector of uint8, uint16 or uint32, and `prefixes` an ascending NumPy
    vector of that dtype. `known` is 0, or at least `FIRST_BITS`. Each prefix gets a row of int64.
    """
    xp, cells = place.xp, len(prefixes) << width
    digits = words >> (8 * words.itemsize - known - width)
    if known:
        wanted, found = place.put(prefixes), digits >> width
        rows = xp.searchsorted(wanted, found) % len(prefixes)
        digits = (rows * 2**width + digits % 2**width)[wanted[rows] == found]
    counts = xp.bincount(digits, minlength=cells) if digits.size else xp.zeros(cells)
    return counts.astype(xp.int64, copy=False).reshape(len(prefixes), -1)
