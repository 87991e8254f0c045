"""Stitch and partition in NumPy's own calls: for small arrays, for objects, and without Numba."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext
from xops._primitives.scatter.portable import (
    LengthFor,
    Stitcher,
    as_rows,
    cut,
    index_bounds,
    native,
)

# Parts with fewer elements, on average, are copied together sooner than handled one by one.
SMALL_PART = 1024

# Up to this many outputs, a pass over the ids for each is faster than sorting them.
_FEW_OUTPUTS = 6


def stitcher(parts: int, rows: int, row: tuple[int, ...], fill: Array) -> Stitcher:
    """The primitive of this name, for `parts` pairs with `rows` rows in all."""
    joins, zeros = rows * prod(row) < SMALL_PART * parts, is_zero(fill)

    def stitch(indices: Sequence[Array], data: Sequence[Array], length_for: LengthFor) -> Array:
        if joins:
            indices, data = joined(indices, data, np.int64, fill.dtype)
        shape = length_for(*index_bounds_cpu(HOST, indices)), *row
        out = np.zeros(shape, fill.dtype) if zeros else np.full(shape, fill)
        for index, part in zip(indices, data, strict=True):
            # Only through a contiguous line of indices is NumPy sure to go from front to back.
            out[index.ravel()] = part.reshape(index.size, *row)
        return out

    return stitch


def joined(
    indices: Sequence[Array], data: Sequence[Array], index_dtype: Any, dtype: Any
) -> tuple[list[Array], list[Array]]:
    """All pairs as one: a line of indices, and their rows."""
    keys = np.concatenate(indices, axis=None, dtype=index_dtype, casting="unsafe")
    rows = np.concatenate(data, axis=None, dtype=dtype)
    return [keys], [rows.reshape(len(keys), *data[0].shape[indices[0].ndim :])]


def is_zero(fill: Array) -> bool:
    """Whether `np.zeros` gives an array full of `fill`."""
    if fill.dtype.kind in "OT":
        return type(fill.item()) in (int, str) and fill.item() == np.zeros((), fill.dtype).item()
    return not fill.dtype.hasobject and not any(fill.tobytes())


@index_bounds.register("numpy")
def index_bounds_cpu(ctx: DeviceContext, indices: Sequence[Array]) -> tuple[int, int]:
    """The primitive of this name. `argmin` has a fifth of the overhead of `min`."""
    least, greatest = 0, -1
    for index in indices:
        if index.size:
            least = min(least, index.item(index.argmin()))
            greatest = max(greatest, index.item(index.argmax()))
    return least, greatest


def split_rows(count: int, data: Array, ids: Array) -> list[Array] | None:
    """The primitive of this name."""
    line = ids.ravel()
    rows = as_rows(HOST, data, ids).astype(native(data.dtype), order="C", copy=False)
    if count <= _FEW_OUTPUTS:
        outputs = [rows.compress(line == k, axis=0) for k in range(count)]
        return outputs if sum(map(len, outputs)) == len(line) else None
    least, greatest = index_bounds_cpu(HOST, [line])
    if least < 0 or greatest >= count:
        return None
    order = line.astype(np.min_scalar_type(count)).argsort(stable=True)  # by radix, if narrow
    sizes = np.bincount(line.astype(np.intp, copy=False), minlength=count).tolist()
    return cut(HOST, rows.take(order, axis=0), sizes)
