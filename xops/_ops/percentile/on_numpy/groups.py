"""Lanes in groups, one to a thread at a time, and the groups' findings put together."""

import inspect
from collections.abc import Callable

import numpy as np

from xops._backends.cpu import threads
from xops._backends.places import HOST
from xops._ops.percentile.on_numpy.layout import Array, Index, Lanes
from xops._ops.percentile.selection import Ranks, Selected, select

GROUP_BYTES = 2**20
"""A group of this size stays in the cache, and is worth its turns with Python's lock."""

Work = Callable[[Lanes, Array], tuple[Array, Array]]
"""Writes a group's values into the array given; returns `count` and `has_nan` as in `Selected`."""


def in_groups(
    lanes: Lanes, ranks: Ranks, size: int, work: Work, on_threads: bool = True
) -> Selected:
    """Do `work` on groups of at most `size` lanes."""
    wanted = len(ranks(np.array([lanes.length])))
    values = np.empty((wanted, lanes.number), lanes.x.dtype.newbyteorder("="))
    if lanes.number <= max(size, 1):
        return Selected(values, *work(lanes, values))

    def run(group: tuple[Index, slice]) -> tuple[Array, Array]:
        return work(lanes.part(group[0]), values[:, group[1]])

    groups = lanes.groups(size)
    found = threads.spread(run, groups) if on_threads else map(run, groups)
    counts, nans = zip(*found, strict=True)
    spans = [span for _, span in groups]
    return Selected(values, _join(counts, spans), _join(nans, spans))


def select_portably(lanes: Lanes, ranks: Ranks) -> Selected:
    """The portable version on each group, for when no kernel can read the data."""
    portable, axes = inspect.unwrap(select), tuple(range(lanes.kept, lanes.x.ndim))

    def work(group: Lanes, values: Array) -> tuple[Array, Array]:
        values[...], count, has_nan = portable(HOST, group.x, axes, group.where, ranks)
        return count, has_nan

    return in_groups(lanes, ranks, GROUP_BYTES // lanes.lane_bytes, work)


def _join(parts: tuple[Array, ...], spans: list[slice]) -> Array:
    if all(len(part) == 1 and part[0] == parts[0][0] for part in parts):
        return parts[0]
    whole: Array = np.empty(spans[-1].stop, parts[0].dtype)
    for part, span in zip(parts, spans, strict=True):
        whole[span] = part
    return whole
