"""The primitive under radix select: a histogram of the next digit of each word."""

import numpy as np

from xops._backends import cpu
from xops._backends.device import Array, DeviceContext
from xops._backends.tiling import split_range
from xops._core import primitive

FIRST_BITS = 16
"""The width of a word's first digit, unless the word is narrower."""

# CuPy gives each block of threads its own table, so that one for more bins takes gigabytes.
_MOST_BINS = 2**16


@primitive(numpy=".digits")
def count_digits(
    ctx: DeviceContext, words: Array, prefixes: Array, known: int, width: int
) -> Array:
    """Count, for each prefix of `known` bits, how often each digit of `width` bits follows it.

    `words` is a contiguous vector of uint8, uint16 or uint32, and `prefixes` an ascending NumPy
    vector of that dtype. `known` is 0, or at least `FIRST_BITS`. Each prefix gets a row of int64.
    """
    xp, bins = ctx.xp, len(prefixes) << width
    if known:  # few words share even their first digit with a prefix
        is_wanted = np.zeros(2**FIRST_BITS, bool)
        is_wanted[prefixes >> (known - FIRST_BITS)] = True
        words = words[ctx.to_device(is_wanted).take(words >> FIRST_BITS)]
    digits = words >> (8 * words.itemsize - known - width)
    if known:
        wanted, leading = ctx.to_device(prefixes), digits >> width
        rows = xp.searchsorted(wanted, leading) % len(prefixes)
        digits = (rows * 2**width + digits % 2**width)[wanted[rows] == leading].astype(words.dtype)
    counts = xp.zeros(bins, dtype=xp.int64)
    for number, span in enumerate(split_range(bins, _MOST_BINS)):
        some = digits[digits // _MOST_BINS == number] % _MOST_BINS if bins > _MOST_BINS else digits
        if some.size:
            counts[span] = xp.bincount(some, minlength=span.stop - span.start)
    return counts.reshape(len(prefixes), -1)


@count_digits.register("numpy")
def count_digits_cpu(
    ctx: DeviceContext, words: Array, prefixes: Array, known: int, width: int
) -> Array:
    def compiled() -> Array:
        from xops._primitives.select.cpu import counting

        return counting.count_digits

    kernel = "count_digits", words.dtype, known > 0
    count = cpu.tiered(kernel, words.size, count_digits.portable, compiled)
    return count(ctx, words, prefixes, known, width)
