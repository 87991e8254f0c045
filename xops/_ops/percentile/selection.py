"""The primitive under every percentile: the values that stand at given ranks in each lane."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from xops._backends.places import Array, Place
from xops._core import primitive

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
    nan = lanes != lanes
    counts = ~nan
    if where is not None:
        wanted = as_lanes(place, where, axes)
        nan, counts = nan & wanted, counts & wanted
    count = xp.count_nonzero(counts, axis=1)
    order = xp.argsort(lanes, axis=1, stable=True)
    left_out = xp.astype(~xp.take_along_axis(counts, order, axis=1), xp.int8)
    order = xp.take_along_axis(order, xp.argsort(left_out, axis=1, stable=True), axis=1)
    chosen = xp.take_along_axis(order, ranks(count).T, axis=1)
    return Selected(xp.take_along_axis(lanes, chosen, axis=1).T, count, xp.any(nan, axis=1))
