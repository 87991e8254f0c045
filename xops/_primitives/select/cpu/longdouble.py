"""Lanes of longdouble, which no kernel can read.

Rounding to float64 keeps the order, so a rank's value is among those that round to the float64 at
that rank. Seldom do these differ, and only such lanes are compared in full.
"""

from collections.abc import Callable

from xops._backends.device import HOST
from xops._primitives.select.cpu.groups import select_portably
from xops._primitives.select.cpu.layout import Lanes
from xops._primitives.select.cpu.locating import unround
from xops._primitives.select.portable import Ranks, Selected, as_lanes


def select_by_rounding(lanes: Lanes, ranks: Ranks, select: Callable[[Lanes], Selected]) -> Selected:
    """`select` finds the ranks among the lanes' values as float64."""
    nearest, count, has_nan = select(lanes)
    axes = tuple(range(lanes.kept, lanes.x.ndim))
    rows = as_lanes(HOST, lanes.x, axes)
    values, in_doubt = unround(rows, nearest)
    if in_doubt.all():
        return select_portably(lanes, ranks)
    if in_doubt.any():
        where = lanes.unmasked().where
        where = None if where is None else as_lanes(HOST, where, axes)[in_doubt]
        values[:, in_doubt] = select_portably(Lanes(rows[in_doubt], where, 1), ranks).values
    return Selected(values, count, has_nan)
