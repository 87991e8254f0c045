"""Scatter and split in NumPy's own calls.

NumPy checks an array of indices first, and then uses it with the GIL released. So it only ever gets
indices that no other thread can write to.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xops._backends import tuning
from xops._backends.cpu import threads
from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.tiling import split_shape
from xops._core.fill import fill_array
from xops._primitives.scatter.checks import Limit, index_bounds
from xops._primitives.scatter.portable import native


class Thresholds(NamedTuple):
    """The sizes by which the host's work is cut up."""

    small_part: int = 1024
    """Parts of fewer elements, on average, are joined sooner than handled one by one."""
    copied_indices: int = 2**15
    """Indices that are copied at a time, and so stay in the L2 cache until they are used."""
    repack_bytes: int = 2**18
    """Bytes that change layout at a time. Source and target should both stay in the L2 cache."""
    thread_bytes: int = 2**21
    """Fewer bytes are moved sooner than a thread wakes."""


_THRESHOLDS = Thresholds()
_FORCED_THRESHOLDS = {"tiny": Thresholds(0, 70, 5000, 500)}

# Threads share out the search for bounds in tiles of so many indices.
_BOUNDS_TILE = 2**19
# Up to this many outputs, a pass over the ids for each is faster than sorting them.
_FEW_OUTPUTS = 6
# Beside the copy of a wider row, NumPy's overhead for it no longer shows.
_MAX_ITEM_BYTES = 4096


def thresholds() -> Thresholds:
    """Return the thresholds, which `tuning.force(row_tiles="tiny")` scales down to small arrays."""
    return tuning.forced("row_tiles", _FORCED_THRESHOLDS) or _THRESHOLDS


class Scatter(NamedTuple):
    """The arguments of `scatter_rows`, and what follows from their shapes."""

    indices: Sequence[Array]
    data: Sequence[Array]
    rows: int
    """In all pairs together."""
    row: tuple[int, ...]
    dtype: np.dtype[Any]
    size: int | None
    fill_value: Any
    limit: Limit

    def length(self, least: int, greatest: int) -> int:
        """Check the indices by their bounds, and return the result's length."""
        extent = self.limit.check_bounds(self.indices, least, greatest)
        return extent if self.size is None else self.size

    def fill(self) -> Array:
        """Return the fill value as a 0-d array."""
        return fill_array(HOST, self.fill_value, self.dtype)

    def fills_with_zeros(self) -> bool:
        """Return whether `np.zeros` gives an array full of the fill value."""
        return self.fill_value is None or not (self.dtype.hasobject or any(self.fill().tobytes()))

    def blank(self, length: int) -> Array:
        """Return so many rows of the fill value."""
        shape = length, *self.row
        if self.fills_with_zeros():
            return np.zeros(shape, self.dtype)
        return np.full(shape, self.fill())

    def has_small_parts(self) -> bool:
        """Return whether it pays to `join` the pairs."""
        return self.rows * prod(self.row) < thresholds().small_part * len(self.data)

    def join(self, index_dtype: Any) -> tuple[Array, Array]:
        """Return a copy of all pairs as one: 1-d indices, and their rows."""
        index = np.concatenate(self.indices, axis=None, dtype=index_dtype, casting="unsafe")
        rows = np.concatenate(self.data, axis=None, dtype=self.dtype)
        return index, rows.reshape(self.rows, *self.row)


def scatter(call: Scatter) -> Array:
    """Scatter by assignment, which through contiguous 1-d indices goes from front to back."""
    if call.has_small_parts():
        index, rows = call.join(np.intp)
        out = call.blank(call.length(*index_bounds_cpu(HOST, index)))
        out[index] = rows
        return out
    lows, highs = zip(*[index_bounds_cpu(HOST, index) for index in call.indices], strict=True)
    out, step = call.blank(call.length(min(lows), max(highs))), thresholds().copied_indices
    try:
        for index, part in zip(call.indices, call.data, strict=True):
            flat = index.reshape(-1)
            target, rows = _rows_as_items(out, part.reshape(index.size, *call.row))
            for start in range(0, index.size, step):
                target[flat[start : start + step].astype(np.intp)] = rows[start : start + step]
    except IndexError:
        call.limit.reject(call.indices)
    return out


def _rows_as_items(out: Array, rows: Array) -> tuple[Array, Array]:
    """View each row of both as one item if that is possible: NumPy assigns those much faster."""
    is_plain = rows.dtype == out.dtype and not out.dtype.hasobject and rows.flags.c_contiguous
    if not (is_plain and rows.ndim > 1 and 0 < rows[:1].nbytes <= _MAX_ITEM_BYTES):
        return out, rows
    item = np.dtype((np.void, rows.nbytes // len(rows)))
    return np.ndarray(len(out), item, out), np.ndarray(len(rows), item, rows)


def split(data: Array, ids: Array, limit: Limit) -> list[Array]:
    """Split by a mask for each output if there are few, and else by a stable sort of the ids."""
    flat, count = ids.ravel(), limit.stop
    rows = np.asarray(data, native(data.dtype), "C").reshape(flat.shape + data.shape[ids.ndim :])
    if count <= _FEW_OUTPUTS:
        outputs = [rows.compress(flat == k, 0) for k in range(count)]
    else:
        limit.check_bounds(ids, *index_bounds_cpu(HOST, flat))
        narrow = flat.astype(np.min_scalar_type(count))  # which NumPy sorts by radix
        order = narrow.argsort(stable=True)
        starts = narrow.searchsorted(np.arange(count + 1, dtype=narrow.dtype), sorter=order)
        rows = rows.take(order, axis=0)
        outputs = [rows[start:stop] for start, stop in pairwise(starts.tolist())]
    if sum(map(len, outputs)) != len(flat):
        limit.reject(ids)
    return outputs


@index_bounds.register("numpy")
def index_bounds_cpu(ctx: DeviceContext, index: Array) -> tuple[int, int]:
    """Find the bounds in one pass: taken as unsigned, a negative index is the greatest."""
    if not index.size:
        return 0, -1
    unsigned = index.view(_unsigned(index.dtype))
    if index.size <= _BOUNDS_TILE:  # `argmax` has a fifth of the overhead of `max`
        extreme = index.item(unsigned.argmax())
    else:
        tiles = [unsigned[tile] for tile in split_shape(index.shape, _BOUNDS_TILE)]
        extreme = max(threads.parallel_map(np.max, tiles)).astype(index.dtype).item()
    return min(extreme, 0), extreme


@cache
def _unsigned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(dtype.str.replace("i", "u"))
