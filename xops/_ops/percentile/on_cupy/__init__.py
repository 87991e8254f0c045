"""Selection on a GPU: the algorithm follows from the number and length of the lanes."""

from xops._backends.places import Array, Place
from xops._ops.percentile.on_cupy import brackets, radix, short_lanes, sorting
from xops._ops.percentile.on_cupy.lanes import Lanes
from xops._ops.percentile.selection import Ranks, Selected


def select(
    place: Place, x: Array, axes: tuple[int, ...], where: Array | None, ranks: Ranks
) -> Selected:
    lanes = Lanes.of(place, x, axes, where)
    if short_lanes.fit(lanes):
        return short_lanes.select(lanes, ranks)
    if sorting.pays(lanes):
        return sorting.select(lanes, ranks)
    return brackets.select(lanes, ranks) or radix.select(lanes, ranks)
