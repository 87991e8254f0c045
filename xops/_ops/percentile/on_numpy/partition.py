"""NumPy's own partition, a group of lanes at a time: for longdouble, and where Numba is absent."""

import numpy as np

from xops._backends.places import HOST
from xops._ops.percentile.on_numpy.groups import in_groups
from xops._ops.percentile.on_numpy.layout import Array, Lanes
from xops._ops.percentile.selection import Ranks, Selected, screen, sortable

# A group's copy stays in the cache, and is worth the handful of NumPy calls.
_GROUP_BYTES = 2**20


def select_by_partition(lanes: Lanes, ranks: Ranks) -> Selected:
    def work(group: Lanes, values: Array) -> tuple[Array, Array]:
        rows = group.matrix(group.x)
        where = None if group.where is None else group.matrix(group.where)
        counts, has_nan = screen(HOST, rows, where)
        count = np.array([group.length]) if counts is None else np.count_nonzero(counts, axis=1)
        wanted = ranks(count)
        rows = np.array(sortable(HOST, rows, counts), order="C")
        rows.partition(np.unique(wanted))
        values[...] = np.take_along_axis(rows, wanted.T, axis=1).T
        return count, has_nan

    return in_groups(lanes, ranks, _GROUP_BYTES // (lanes.length * lanes.x.itemsize), work)
