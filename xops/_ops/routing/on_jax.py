"""The routing primitives for JAX arrays that have no NumPy view, as under `jit` and `grad`."""

from collections.abc import Sequence
from itertools import accumulate

from xops._backends.places import Array, Place


def last_writers(place: Place, keys: Array, length: int) -> Array:
    positions = place.xp.arange(1, len(keys) + 1, dtype=keys.dtype)
    return place.xp.zeros(length, keys.dtype).at[keys].max(positions)


def cut(place: Place, rows: Array, sizes: Sequence[int]) -> list[Array]:
    return place.xp.split(rows, list(accumulate(sizes[:-1])))  # compiles once, not once a slice
