"""The routing primitives on NumPy: compiled where that pays, else in NumPy's own calls."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from xops._backends.cpu import should_compile
from xops._backends.device import Array, DeviceContext
from xops._primitives.scatter.cpu import plain
from xops._primitives.scatter.portable import (
    Splitter,
    Stitcher,
    count_ids,
    scatter_rows,
    split_rows,
    splitter,
    stitcher,
)


@stitcher.register("numpy")
def stitcher_cpu(
    ctx: DeviceContext, indices: Sequence[Array], data: Sequence[Array], fill: Array
) -> Stitcher:
    rows, row = sum([index.size for index in indices]), data[0].shape[indices[0].ndim :]
    if not _suits_kernels(rows * prod(row), fill.dtype):
        return plain.stitcher(len(data), rows, row, fill)
    from xops._primitives.scatter.cpu import stitching

    return stitching.Stitcher(indices, data, rows, fill)


@splitter.register("numpy")
def splitter_cpu(ctx: DeviceContext, data: Array, ids: Array, count: int) -> Splitter:
    if not _suits_kernels(data.size, data.dtype):
        return partial(plain.split_rows, count)
    from xops._primitives.scatter.cpu import splitting

    return splitting.Splitter(data, ids, count)


@scatter_rows.register("numpy")
def scatter_rows_cpu(
    ctx: DeviceContext, indices: Sequence[Array], data: Sequence[Array], length: int, fill: Array
) -> Array:
    indices, data = [*map(np.asarray, indices)], [*map(np.asarray, data)]  # not scalars
    return stitcher_cpu(ctx, indices, data, fill)(indices, data, lambda least, greatest: length)


@split_rows.register("numpy")
def split_rows_cpu(ctx: DeviceContext, data: Array, ids: Array, count: int) -> list[Array] | None:
    data, ids = np.asarray(data), np.asarray(ids)
    return splitter_cpu(ctx, data, ids, count)(data, ids)


@count_ids.register("numpy")
def count_ids_cpu(ctx: DeviceContext, ids: Array, count: int) -> list[int]:
    inside = ids[(ids >= 0) & (ids < count)]
    return np.bincount(inside.astype(np.intp, copy=False), minlength=count).tolist()


def _suits_kernels(size: int, dtype: Any) -> bool:
    """Kernels move bytes, which will not do for references."""
    return dtype.itemsize > 0 and not dtype.hasobject and should_compile(size)
