"""Lanes of longdouble, which no kernel can read.

Rounding to float64 keeps the order, so a rank's value is among those that round to the float64 at
that rank. Seldom do these differ, and only such lanes are compared in full.
"""

from collections.abc import Callable

from xops._ops.percentile.on_numpy.groups import select_portably
from xops._ops.percentile.on_numpy.layout import Lanes
from xops._ops.percentile.on_numpy.locating import unround
from xops._ops.percentile.selection import Ranks, Selected


def select_by_rounding(
    lanes: Lanes, ranks: Ranks, select: Callable[[Lanes, Ranks], Selected]
) -> Selected:
    """`select` finds the ranks among the lanes' values as float64."""
    nearest, count, has_nan = select(lanes, ranks)
    rows = lanes.matrix(lanes.x)
    values, in_doubt = unround(rows, nearest)
    if in_doubt.all():
        return select_portably(lanes, ranks)
    if in_doubt.any():
        where = None if lanes.where is None else lanes.matrix(lanes.where)[in_doubt]
        values[:, in_doubt] = select_portably(Lanes(rows[in_doubt], where, 1), ranks).values
    return Selected(values, count, has_nan)
