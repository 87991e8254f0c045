"""The primitive under every percentile: the values that stand at given ranks in each lane."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from xops._backends.places import HOST, Array, Place
from xops._core import primitive
from xops._ops.percentile.plan import HOLDS_NAN
from xops.spec.dtypes import FLOAT, TIME

Ranks = Callable[[Array], Array]
"""From counts of values, of shape (m,), to the ranks wanted among so many, of shape (k, m).

Ranks count from 0, lie below their count (or are 0 where that is 0), come in any order, may
repeat, and never fall as the count grows. They are integers, and live where the counts do.
"""


class Selected(NamedTuple):
    """What `select` found. Lanes are numbered in row-major order of the axes that are kept."""

    values: Array
    """Shape (k, lanes), in the data's dtype; anything at all where a lane's count is 0."""
    count: Array
    """Shape (lanes,), or (1,) if known to be the same in all: the values that were ranked."""
    has_nan: Array
    """Shape (lanes,), or (1,) likewise: whether `where` let a NaN or NaT through."""


def as_lanes(place: Place, x: Array, axes: tuple[int, ...]) -> Array:
    """`x` with one lane to a row."""
    kept = tuple(axis for axis in range(x.ndim) if axis not in axes)
    shape = prod(x.shape[axis] for axis in kept), prod(x.shape[axis] for axis in axes)
    return place.xp.reshape(place.xp.permute_dims(x, kept + axes), shape)


@primitive
def select(
    place: Place, x: Array, axes: tuple[int, ...], where: Array | None, ranks: Ranks
) -> Selected:
    """Rank each lane's values, leaving out NaN, NaT and those where `where` is false.

    `x` is a plain array with at least one element, of any real, bool or time dtype and in any
    layout. `axes` ascend. `where` is a bool array of `x`'s shape (often a broadcast view) in
    the same place.
    """
    xp = place.xp
    lanes = as_lanes(place, x, axes)
    counts, has_nan = screen(place, lanes, None if where is None else as_lanes(place, where, axes))
    ordered = xp.sort(sortable(place, lanes, counts), axis=1, stable=False)
    if counts is None:
        count = np.array([lanes.shape[1]])
        values = xp.take(ordered, place.put(ranks(count)[:, 0]), axis=1)
    else:
        count = xp.count_nonzero(counts, axis=1)
        values = xp.take_along_axis(ordered, ranks(count).T, axis=1)
    return Selected(xp.astype(values.T, x.dtype, copy=False), place.put(count), has_nan)


def screen(place: Place, lanes: Array, where: Array | None) -> tuple[Array | None, Array]:
    """Which values count (None if all do), and which lanes have a NaN that `where` lets through."""
    if place.dtype_name(lanes.dtype) in HOLDS_NAN:
        nan = lanes != lanes
        # Looking saves the host most of the work, but would make a device wait.
        if place is not HOST or np.count_nonzero(nan):
            if where is None:
                return ~nan, place.xp.any(nan, axis=1)
            return where & ~nan, place.xp.any(where & nan, axis=1)
    return where, place.put(np.zeros(1, bool))


def sortable(place: Place, lanes: Array, counts: Array | None) -> Array:
    """`lanes` in a dtype that has an order, with what does not count made the greatest in it."""
    xp = place.xp
    dtype = place.dtype_name(lanes.dtype)
    if dtype == "bool":
        lanes = xp.astype(lanes, xp.int8)
    if counts is None:
        return lanes
    last = "NaT" if dtype in TIME else np.inf if dtype in FLOAT else xp.iinfo(lanes.dtype).max
    return xp.where(counts, lanes, xp.asarray(last, dtype=lanes.dtype, device=place.device))
