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

RUN_BYTES = 2**19
"""A run that is copied stays in the cache."""


def sample(lane: Lanes, size: int) -> Array:
    """The sorted keys of those that count, among one random value from each of `size` stretches.

    Unlike a fixed step, this cannot fall in with a period of the data.
    """
    step = lane.length // size
    at = np.arange(0, lane.length - step + 1, step)
    at += np.random.default_rng(0).integers(step, size=len(at), dtype=np.uint32)

    def draw(array: Array) -> Array:
        return array.ravel().take(at) if array.flags.c_contiguous else array.flat[at]

    drawn = Lanes(draw(lane.x), None if lane.where is None else draw(lane.where), 0)
    keys, count, _ = encode_rows(*packed_lanes(drawn, across=False), coding_of(lane.x.dtype))
    row = keys[0, : len(at)]
    row.sort(kind="stable" if row.itemsize == 1 else None)  # a radix sort, for bytes
    return row[: count[0]]


def fold(
    lane: Lanes,
    run_bytes: int,
    start: Callable[[], State],
    visit: Callable[[State, Array, Array], None],
) -> list[State]:
    """Call `visit(state, bits, where)` on each run, a matrix of one row, with its thread's state."""
    states: dict[int, State] = {}

    def read(run: Index) -> None:
        if get_ident() not in states:
            states[get_ident()] = start()
        visit(states[get_ident()], *packed_lanes(lane.part(run), across=False))

    threads.spread(read, lane.runs(run_bytes // lane.x.itemsize))
    return list(states.values())
