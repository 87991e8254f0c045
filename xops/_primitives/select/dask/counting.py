"""The primitive under a percentile of blocks that are never held together: a histogram of bits."""

from xops._backends.device import Array, DeviceContext
from xops._backends.tiling import split_range
from xops._core import primitive

FIRST_BITS = 16
"""The width of a word's first digit, unless the word is narrower."""

# CuPy gives each block of threads its own table, so that one for more bins takes gigabytes.
_MOST_BINS = 2**16


@primitive(numpy=".on_numpy")
def count_digits(
    ctx: DeviceContext, words: Array, prefixes: Array, known: int, width: int
) -> Array:
    """For each prefix of `known` bits, how often each digit of `width` bits follows it in `words`.

    `words` is a contiguous vector of uint8, uint16 or uint32, and `prefixes` an ascending NumPy
    vector of that dtype. `known` is 0, or at least `FIRST_BITS`. Each prefix gets a row of int64.
    """
    xp, cells = ctx.xp, len(prefixes) << width
    digits = words >> (8 * words.itemsize - known - width)
    if known:
        wanted, found = ctx.to_device(prefixes), digits >> width
        rows = xp.searchsorted(wanted, found) % len(prefixes)
        digits = (rows * 2**width + digits % 2**width)[wanted[rows] == found].astype(words.dtype)
    counts = xp.zeros(cells, dtype=xp.int64)
    for n, span in enumerate(split_range(cells, _MOST_BINS)):
        some = digits[digits // _MOST_BINS == n] % _MOST_BINS if cells > _MOST_BINS else digits
        if some.size:
            counts[span] = xp.bincount(some, minlength=span.stop - span.start)
    return counts.reshape(len(prefixes), -1)
