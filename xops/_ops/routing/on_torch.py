"""The routing primitives for tensors that have no NumPy view, as when they need a gradient."""

from collections.abc import Sequence

from xops._backends.places import Array, Place


def last_writers(place: Place, keys: Array, length: int) -> Array:
    positions = place.xp.arange(1, len(keys) + 1, device=place.device)
    return keys.new_zeros(length).scatter_reduce_(0, keys, positions, "amax")


def cut(place: Place, rows: Array, sizes: Sequence[int]) -> list[Array]:
    # The gradient of each slice would be as large as `rows`; that of `split` is made once. Its
    # views may not be changed in place, hence the copies.
    return [piece.clone() for piece in rows.split(list(sizes))]
