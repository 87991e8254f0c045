"""Noticing that an array which is computed once for each pass did not come out the same."""

import zlib
from typing import Any

import numpy as np

from xops._backends.device import HOST, Array, context_of, to_host
from xops.spec import DomainError

# Words are summed in this many columns, which takes no longer than reading them, and the sums are
# hashed. It is prime so that the rows of an image do not line up.
_COLUMNS = 4099


def checksum(values: Array, seed: int = 0) -> int:
    """A hash of a contiguous vector, continuing from `seed`."""
    if values.itemsize > 8:  # a longdouble, whose padding holds anything
        rounded = values.astype(np.float64)
        return checksum((values - rounded).astype(np.float64), checksum(rounded, seed))
    # The widest words are summed fastest, but only the host can read them from any address.
    width = 8 if context_of(values) is HOST else values.itemsize
    whole = values.size - values.size % (_COLUMNS * width // values.itemsize)
    if whole:
        sums = values[:whole].view(f"u{width}").reshape(-1, _COLUMNS).sum(axis=0)
        seed = zlib.crc32(to_host(sums).tobytes(), seed)
    return zlib.crc32(to_host(values[whole:]).tobytes(), seed)


def check_unchanged(first: Any, again: Any) -> None:
    """Raise unless two passes found the same."""
    if first != again:
        raise DomainError(
            "the data changed between two reads; a large Dask array is computed once for each "
            "pass over it, so call persist() on one that does not always come out the same"
        )
