"""Reading lanes that are too long to copy: a sample of them, or all, run by run on threads."""

from collections.abc import Callable
from threading import get_ident
from typing import TypeVar

import numpy as np

from xops._backends.cpu import threads
from xops._primitives.select.cpu import quickselect
from xops._primitives.select.cpu.calling import vector_kernel
from xops._primitives.select.cpu.keys import read_as
from xops._primitives.select.cpu.layout import Array, Lanes, merged
from xops._primitives.select.cpu.packing import packed_lanes

T = TypeVar("T")

TILE_BYTES = 2**12
"""Kernels make and use keys in tiles that leave most of the first-level cache free."""
# A run that is copied stays in the cache. One that is read in place takes no memory, and is as
# long as makes Python's part small.
_COPIED_RUN_BYTES = 2**19
_RUN_BYTES = 2**22
# The multiplier of Knuth's MMIX generator.
_SCRAMBLE = 6364136223846793005


def sample(lanes: Lanes, size: int) -> tuple[Array, Array]:
    """For each lane, a row of sorted keys, and how many of them count.

    They are of one random value from each of `size` stretches. Unlike a fixed step, this cannot
    fall in with a period of the data.
    """
    at, kept = np.empty(size, np.int64), lanes.kept
    _scatter(at, lanes.length // size)

    def drawn(array: Array) -> Array:
        sizes = [size for size, _ in merged(array.shape[kept:], array.strides[kept:])] or [1]
        rows = array.transpose(*range(kept, array.ndim), *range(kept))
        rows = rows.reshape(*sizes, *(size for size in array.shape[:kept] if size > 1))
        if len(sizes) > 1:
            return rows[np.unravel_index(at, sizes)].reshape(size, -1).T
        direct = rows.flags.c_contiguous and rows.flags.aligned  # or else `take` would copy it
        return (rows.take(at, axis=0) if direct else rows[at]).reshape(size, -1).T

    keys, count, _ = quickselect.keys_of(lanes.changed(drawn)._replace(kept=1))
    keys[:, :size].sort(kind="stable" if keys.itemsize == 1 else None)  # a radix sort, for bytes
    return keys, count


@vector_kernel
def _scatter(at: Array, step: int) -> None:
    for i in range(len(at)):
        noise = i * _SCRAMBLE
        noise = (noise ^ noise >> 29) * _SCRAMBLE >> 33 & (2**31 - 1)
        at[i] = i * step + (noise * step >> 31)


def read(lanes: Lanes, visit: Callable[[Array, Array], T], takes_room: bool = False) -> list[T]:
    """`visit(bits, where)` of each run. `takes_room` says that it needs as much memory as that."""
    x, where = lanes.x, lanes.where
    adjacent = x.flags.c_contiguous and (where is None or where.flags.c_contiguous)
    copied = takes_room or not (adjacent and x.dtype == read_as(x.dtype))
    size = _COPIED_RUN_BYTES // x.itemsize if copied else _RUN_BYTES // x.itemsize
    if lanes.mask is not None:
        size = min(size, _COPIED_RUN_BYTES)
    return threads.parallel_map(
        lambda run: visit(*packed_lanes(lanes.part(run), across=False)), lanes.runs(size)
    )


def fold(
    lane: Lanes,
    start: Callable[[], T],
    visit: Callable[[T, Array, Array], tuple[int, bool]],
    takes_room: bool = False,
) -> tuple[list[T], int, bool]:
    """Call `visit(state, bits, where)` on each run of one lane, with the state of its thread.

    It returns how many values count and whether one was NaN; this returns the states, and the
    same two for the lane.
    """
    states: dict[int, T] = {}

    def with_state(bits: Array, where: Array) -> tuple[int, bool]:
        if get_ident() not in states:
            states[get_ident()] = start()
        return visit(states[get_ident()], bits[0], where[0])

    counts, nans = zip(*read(lane, with_state, takes_room), strict=True)
    return list(states.values()), sum(counts), any(nans)
