"""Stitch and partition in NumPy's own calls: for small arrays, for objects, and without Numba."""

from collections.abc import Sequence

import numpy as np

from xops._backends.places import HOST, Array
from xops._ops.routing.rows import LengthFor, as_rows, cut, native

# Up to this many outputs, a pass over the ids for each is faster than sorting them.
_FEW_OUTPUTS = 6


def joined(indices: Sequence[Array], data: Sequence[Array], fill: Array) -> tuple[Array, Array]:
    """All pairs as one: a line of indices, and their rows."""
    keys = np.concatenate(indices, axis=None, dtype=np.int64, casting="unsafe")
    rows = np.concatenate(data, axis=None, dtype=fill.dtype)
    return keys, rows.reshape(len(keys), *data[0].shape[indices[0].ndim :])


def index_bounds(index: Array) -> tuple[int, int]:
    """The primitive of this name, for one array. `argmin` has a fifth of the overhead of `min`."""
    if index.size == 0:
        return 0, -1
    return min(index.item(index.argmin()), 0), max(index.item(index.argmax()), -1)


def stitch_rows(keys: Array, rows: Array, fill: Array, length_for: LengthFor) -> Array:
    """The primitive of this name, for what `joined` gave."""
    shape = length_for(*index_bounds(keys)), *rows.shape[1:]
    is_zero = not fill.dtype.hasobject and not any(fill.tobytes())
    out = np.zeros(shape, fill.dtype) if is_zero else np.full(shape, fill)
    out[keys] = rows  # NumPy goes through a contiguous line of indices from front to back
    return out


def split_rows(data: Array, ids: Array, count: int) -> list[Array] | None:
    """The primitive of this name."""
    line = ids.ravel()
    rows = as_rows(HOST, data, ids).astype(native(data.dtype), order="C", copy=False)
    if count <= _FEW_OUTPUTS:
        outputs = [rows.compress(line == k, axis=0) for k in range(count)]
        return outputs if sum(map(len, outputs)) == len(line) else None
    least, greatest = index_bounds(line)
    if least < 0 or greatest >= count:
        return None
    order = line.astype(np.min_scalar_type(count)).argsort(stable=True)  # by radix, if narrow
    sizes = np.bincount(line.astype(np.intp, copy=False), minlength=count).tolist()
    return cut(HOST, rows.take(order, axis=0), sizes)
