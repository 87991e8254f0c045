"""Reading a lane that is too long to copy: a sample of it, or all of it, run by run on threads."""

from collections.abc import Callable
from threading import get_ident
from typing import TypeVar

import numpy as np

from xops._backends.cpu import threads
from xops._ops.percentile.on_numpy.keys import coding_of
from xops._ops.percentile.on_numpy.layout import Array, Index, Lanes
from xops._ops.percentile.on_numpy.packing import packed_lanes
from xops._ops.percentile.on_numpy.quickselect import encode_rows

State = TypeVar("State")

TILE_BYTES = 2**12
"""Kernels make and use keys in tiles that leave most of the first-level cache free."""
# A run that is copied stays in the cache. One that is read in place takes no memory, and is as
# long as makes Python's part small.
_COPIED_RUN_BYTES = 2**19
_RUN_BYTES = 2**22


def sample(lane: Lanes, size: int) -> Array:
    """The sorted keys of those that count, among one random value from each of `size` stretches.

    Unlike a fixed step, this cannot fall in with a period of the data.
    """
    step = lane.length // size
    at = np.arange(0, lane.length - step + 1, step)
    at += np.random.default_rng(0).integers(step, size=len(at))

    def draw(array: Array) -> Array:
        return array.ravel().take(at) if array.flags.c_contiguous else array.flat[at]

    drawn = Lanes(draw(lane.x), None if lane.where is None else draw(lane.where), 0)
    keys, count, _ = encode_rows(*packed_lanes(drawn, across=False), coding_of(lane.x.dtype))
    row = keys[0, : len(at)]
    row.sort(kind="stable" if row.itemsize == 1 else None)  # a radix sort, for bytes
    return row[: count[0]]


def fold(
    lane: Lanes,
    start: Callable[[], State],
    visit: Callable[[State, Array, Array], tuple[int, bool]],
    takes_room: bool = False,
) -> tuple[list[State], int, bool]:
    """Call `visit(state, bits, where)` on each run, with the state of its thread.

    It returns how many values count and whether one was NaN; this returns the states, and the
    same two for the lane. `takes_room` says that it needs as much memory as the run.
    """
    states: dict[int, State] = {}

    def read(run: Index) -> tuple[int, bool]:
        if get_ident() not in states:
            states[get_ident()] = start()
        bits, where = packed_lanes(lane.part(run), across=False)
        return visit(states[get_ident()], bits[0], where[0])

    adjacent = lane.x.flags.c_contiguous and (lane.where is None or lane.where.flags.c_contiguous)
    copied = takes_room or not (adjacent and lane.x.dtype.isnative)
    size = _COPIED_RUN_BYTES if copied else _RUN_BYTES
    runs = lane.runs(size // lane.x.itemsize)
    counts, nans = zip(*threads.spread(read, runs), strict=True)
    return list(states.values()), sum(counts), any(nans)
