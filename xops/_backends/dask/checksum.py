"""Noticing that an array which is computed once for each pass did not come out the same."""

import zlib

import numpy as np

from xops._backends.places import Array, place_of, to_host

# Words are summed in this many columns, which takes no longer than reading them, and the sums are
# hashed. It is prime so that the rows of an image do not line up.
_COLUMNS = 4099


def checksum(values: Array, seed: int = 0) -> int:
    """A hash of a contiguous vector, continuing from `seed`."""
    xp = place_of(values).xp
    if values.itemsize > 8:  # a longdouble, whose padding holds anything
        rounded = values.astype(np.float64)
        return checksum((values - rounded).astype(np.float64), checksum(rounded, seed))
    octets = values.view(xp.uint8)
    whole = octets.size - octets.size % (8 * _COLUMNS)
    if whole:
        columns = octets[:whole].view(xp.uint64).reshape(-1, _COLUMNS)
        seed = zlib.crc32(to_host(columns.sum(axis=0)).data, seed)
    return zlib.crc32(to_host(octets[whole:]).data, seed)
