"""The routing primitives on NumPy: compiled where that pays, else in NumPy's own calls."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from xops._backends.cpu import has_numba
from xops._backends.places import Array, Place
from xops._ops.routing.on_numpy import plain
from xops._ops.routing.rows import LengthFor

# With fewer bytes of rows and indices, kernels save less than it costs to prepare for them.
_COMPILED_BYTES = 2**19

# Parts with fewer bytes, on average, are copied together sooner than described one by one.
_JOINED_BYTES = 2**15


def stitch_rows(
    place: Place,
    indices: Sequence[Array],
    data: Sequence[Array],
    fill: Array,
    length_for: LengthFor,
) -> Array:
    rows = sum([index.size for index in indices])
    work = _kernel_bytes(rows, prod(data[0].shape[indices[0].ndim :]), fill.dtype)
    if work < _COMPILED_BYTES or not has_numba():
        return plain.stitch_rows(*plain.joined(indices, data, fill), fill, length_for)
    from xops._ops.routing.on_numpy import stitching

    if work < _JOINED_BYTES * len(data):
        index, part = plain.joined(indices, data, fill)
        indices, data = [index], [part]
    return stitching.stitch_rows(indices, data, fill, length_for)


def scatter_rows(
    place: Place, indices: Sequence[Array], data: Sequence[Array], length: int, fill: Array
) -> Array:
    return stitch_rows(place, indices, data, fill, lambda least, greatest: length)


def index_bounds(place: Place, indices: Sequence[Array]) -> tuple[int, int]:
    lows, highs = zip(*map(plain.index_bounds, indices), strict=True)
    return min(lows), max(highs)


def split_rows(place: Place, data: Array, ids: Array, count: int) -> list[Array] | None:
    work = _kernel_bytes(ids.size, prod(data.shape[ids.ndim :]), data.dtype)
    if work < _COMPILED_BYTES or not has_numba():
        return plain.split_rows(data, ids, count)
    from xops._ops.routing.on_numpy import splitting

    return splitting.split_rows(data, ids, count)


def count_ids(place: Place, ids: Array, count: int) -> list[int]:
    inside = ids[(ids >= 0) & (ids < count)]
    return np.bincount(inside.astype(np.intp, copy=False), minlength=count).tolist()


def _kernel_bytes(rows: int, row_items: int, dtype: Any) -> int:
    """About what kernels would read; none of references, which cannot be moved as bytes."""
    width = row_items * dtype.itemsize
    return rows * (width + 8) if width and not dtype.hasobject else 0
