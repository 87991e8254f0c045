"""Reading lanes that are too long to copy: a sample of them, or a pass in segments, on threads."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from xops._backends.cpu import threads
from xops._backends.device import HOST
from xops._backends.strides import coalesce
from xops._primitives.select.cpu.groups import sample_positions
from xops._primitives.select.cpu.keys import coding_of, encode
from xops._primitives.select.cpu.layout import Array, Lanes
from xops._primitives.select.cpu.packing import pack
from xops._primitives.select.cpu.small import sort_type
from xops._primitives.select.keys import to_keys

T = TypeVar("T")

# A segment that is copied stays in the cache. One that is read in place takes no memory, and is as
# long as makes Python's part small.
_COPIED_SEGMENT_BYTES = 2**19
_SEGMENT_BYTES = 2**22


def sample(lanes: Lanes, size: int) -> tuple[Array, Array]:
    """Return a sorted row of `size` keys for each lane, and how many count (or one for all)."""
    positions, kept = sample_positions(lanes.length, size), lanes.kept

    def draw(array: Array) -> Array:
        sizes = [n for n, _ in coalesce(array.shape[kept:], array.strides[kept:])] or [1]
        rows = array.transpose(*range(kept, array.ndim), *range(kept))
        rows = rows.reshape(*sizes, *(n for n in array.shape[:kept] if n > 1))
        if len(sizes) > 1:
            return rows[np.unravel_index(positions, sizes)].reshape(size, -1).T
        direct = rows.flags.c_contiguous and rows.flags.aligned  # or else `take` would copy it
        return (rows.take(positions, axis=0) if direct else rows[positions]).reshape(size, -1).T

    x, where, _, _ = lanes.map(draw).unmasked()
    coding = coding_of(x.dtype)
    keys = to_keys(HOST, x.astype(x.dtype.newbyteorder("="), "C", copy=False))
    keys, count = keys.astype(sort_type(keys.dtype), copy=False), np.array([size])
    if where is not None or keys.min() < coding.least or keys.max() > coding.greatest:
        counted = (coding.least <= keys) & (keys <= coding.greatest)
        counted = counted if where is None else counted & where
        keys, count = np.where(counted, keys, coding.left_out), np.count_nonzero(counted, axis=1)
    keys.sort()
    return keys, count


def read(lanes: Lanes, visit: Callable[[Array, Array], T], copies: bool = False) -> list[T]:
    """Return `visit(bits, where)` of each segment. If it `copies` them, they are kept short."""
    x, where = lanes.x, lanes.where
    contiguous = x.flags.c_contiguous and (where is None or where.flags.c_contiguous)
    in_place = contiguous and x.dtype.isnative and not copies
    size = (_SEGMENT_BYTES if in_place else _COPIED_SEGMENT_BYTES) // x.itemsize
    if lanes.mask is not None:  # joining it to `where` takes a byte for each value
        size = min(size, _COPIED_SEGMENT_BYTES)
    return threads.parallel_map(
        lambda segment: visit(*pack(lanes.part(segment), across=False)), lanes.segments(size)
    )


def read_keys(lane: Lanes, visit: Callable[[Array], object]) -> tuple[int, bool]:
    """Call `visit` with the keys of each segment of one lane, which it may overwrite.

    Return how many values count, and whether one was NaN.
    """
    coding = coding_of(lane.x.dtype)

    def visit_keys(bits: Array, where: Array) -> tuple[int, bool]:
        keys, count, has_nan = encode(bits, where, coding)
        visit(keys[0, : bits.size])
        return count.item(), has_nan.item()

    counts, nans = zip(*read(lane, visit_keys, copies=True), strict=True)
    return sum(counts), any(nans)
