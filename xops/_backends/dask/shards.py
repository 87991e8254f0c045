"""Parcels, the pieces that blocks send each other, and their form as bytes.

A parcel is anything that pickles, so masked and CuPy arrays come back as what they were.
"""

import pickle
from typing import IO, Any, TypeAlias

import numpy as np

Shards: TypeAlias = dict[int, Any]
"""What one block sends, by the number of the receiver."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # NumPy pickles a contiguous array from where it lies, and a strided one item by item.
        if type(value) is np.ndarray and not value.flags.forc:
            return value.copy().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return NotImplemented


def write(parcel: Any, file: IO[bytes]) -> None:
    """Append `parcel` to `file`."""
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(parcel)


def read(file: IO[bytes]) -> Any:
    """The parcel that starts at the position of `file`, which moves past it."""
    return pickle.load(file)
