"""Long lanes of longdouble, which no kernel can read.

Rounding to float64 keeps the order, so a rank's value is among those that round to the float64 at
that rank. Only these few are compared in full.
"""

from collections.abc import Callable

import numpy as np

from xops._ops.percentile.on_numpy.groups import in_groups
from xops._ops.percentile.on_numpy.layout import Array, Lanes
from xops._ops.percentile.selection import Ranks, Selected

# A shorter lane is partitioned in less time than these steps take to call.
_LONG = 10_000
# Each rank costs a pass over the rounded lane: with more, sorting is as fast.
_MOST_RANKS = 64


def pays(lanes: Lanes, ranks: Ranks) -> bool:
    """Whether the lanes are worth taking one by one."""
    return lanes.length >= _LONG and len(ranks(np.array([lanes.length]))) <= _MOST_RANKS


def select_by_rounding(
    lanes: Lanes, ranks: Ranks, select: Callable[[Lanes, Ranks], Selected]
) -> Selected:
    """`select` finds the ranks in float64."""

    def work(lane: Lanes, values: Array) -> tuple[Array, Array]:
        rounded = lane.x.astype(np.float64)
        nearest, count, has_nan = select(lane._replace(x=rounded), ranks)
        if lane.where is not None:
            rounded[~lane.where] = np.nan
        for value in np.unique(nearest) if count[0] else ():
            rows = nearest == value
            at = ranks(count)[rows] - np.count_nonzero(rounded < value)
            tied = lane.x[rounded == value]
            tied.partition(at)
            values[rows] = tied[at]
        return count, has_nan

    return in_groups(lanes, ranks, 1, work)
