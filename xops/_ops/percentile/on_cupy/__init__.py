"""Selection on a GPU: the algorithm follows from the number and length of the lanes."""

from collections.abc import Callable
from math import prod
from typing import Any

from xops._backends.places import Array, Place
from xops._ops.percentile import weights
from xops._ops.percentile.fixed_point import FixedPoint
from xops._ops.percentile.on_cupy import brackets, radix, short_lanes, sorting
from xops._ops.percentile.on_cupy.lanes import Lanes
from xops._ops.percentile.selection import Ranks, Selected

# CuPy gives each lane of a reduction one block of threads, which takes as long for this many
# values as a launch does.
_VALUES_PER_LAUNCH = 1 << 16


def select(
    place: Place, x: Array, axes: tuple[int, ...], where: Array | None, ranks: Ranks
) -> Selected:
    lanes = Lanes.of(place, x, axes, where)
    if short_lanes.fit(lanes):
        return short_lanes.select(lanes, ranks)
    if sorting.pays(lanes):
        return sorting.select(lanes, ranks)
    return brackets.select(lanes, ranks) or radix.select(lanes, ranks)


def reduce_lanes(place: Place, reduction: Callable[..., Array], lanes: Array) -> Any:
    *kept, length = lanes.shape
    if not 0 < prod(kept) * _VALUES_PER_LAUNCH <= length:
        return NotImplemented
    return place.xp.stack([reduction(lane) for lane in lanes.reshape(-1, length)]).reshape(kept)


def reach(place: Place, form: FixedPoint, lanes: Array, digits: Array, targets: Array) -> Any:
    if place.dtype_name(lanes.dtype) != "bfloat16":  # the one real dtype that CuPy cannot sort
        return NotImplemented
    return weights.reach(place, form, lanes.astype("float32"), digits, targets).astype(lanes.dtype)
