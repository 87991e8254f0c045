"""The routing primitives on NumPy: compiled where that pays, else in NumPy's own calls."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from xops._backends.cpu import compiles
from xops._backends.places import Array, Place
from xops._ops.routing.on_numpy import plain
from xops._ops.routing.on_numpy.plain import index_bounds
from xops._ops.routing.rows import Splitter, Stitcher

__all__ = ["count_ids", "index_bounds", "scatter_rows", "split_rows", "splitter", "stitcher"]


def stitcher(
    place: Place, indices: Sequence[Array], data: Sequence[Array], fill: Array
) -> Stitcher:
    rows, row = sum([index.size for index in indices]), data[0].shape[indices[0].ndim :]
    if not _suits_kernels(rows * prod(row), fill.dtype):
        return plain.stitcher(len(data), rows, row, fill)
    from xops._ops.routing.on_numpy import stitching

    return stitching.Stitcher(indices, data, rows, fill)


def splitter(place: Place, data: Array, ids: Array, count: int) -> Splitter:
    if not _suits_kernels(data.size, data.dtype):
        return partial(plain.split_rows, count)
    from xops._ops.routing.on_numpy import splitting

    return splitting.Splitter(data, ids, count)


def scatter_rows(
    place: Place, indices: Sequence[Array], data: Sequence[Array], length: int, fill: Array
) -> Array:
    indices, data = [*map(np.asarray, indices)], [*map(np.asarray, data)]  # not scalars
    return stitcher(place, indices, data, fill)(indices, data, lambda least, greatest: length)


def split_rows(place: Place, data: Array, ids: Array, count: int) -> list[Array] | None:
    data, ids = np.asarray(data), np.asarray(ids)
    return splitter(place, data, ids, count)(data, ids)


def count_ids(place: Place, ids: Array, count: int) -> list[int]:
    inside = ids[(ids >= 0) & (ids < count)]
    return np.bincount(inside.astype(np.intp, copy=False), minlength=count).tolist()


def _suits_kernels(size: int, dtype: Any) -> bool:
    """Kernels move bytes, which will not do for references."""
    return dtype.itemsize > 0 and not dtype.hasobject and compiles(size)
