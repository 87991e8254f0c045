"""Lanes in groups, one to a thread at a time, and the groups' findings put together."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from xops._backends.cpu import threads
from xops._backends.device import HOST
from xops._primitives.select.cpu.layout import Array, Index, Lanes, Select
from xops._primitives.select.portable import Ranks, Selected, select

GROUP_BYTES = 2**20
"""A group of this size stays in the cache, and is worth its turns with Python's lock."""
# Threads share out groups up to this size, and beyond it the runs of each, to heed Ctrl-C.
_HUGE_BYTES = 2**24


class Route(NamedTuple):
    """How to select in lanes of one length, dtype and layout."""

    select: Select
    size: int
    """The most lanes that it should be given at a time."""


@cache
def keep_freed_memory() -> None:
    """Spare each group the page faults of its scratch, which cost several times its work.

    glibc hands freed memory back to the system until it has seen a larger block freed.
    """
    np.empty(8 * GROUP_BYTES, np.uint8)


def select_portably(lanes: Lanes, ranks: Ranks) -> Selected:
    """The portable version, for when no kernel can read the data."""
    x, where, kept, _ = lanes.unmasked()
    found: Selected = select.portable(HOST, x, tuple(range(kept, x.ndim)), where, ranks)
    return found


def fill_by_groups(
    outputs: Sequence[Array], lanes: Lanes, size: int, work: Callable[[Lanes], Sequence[Array]]
) -> None:
    """Fill `outputs`, whose last axis runs over the lanes, with what `work` makes of each group."""

    def fill(group: tuple[Index, slice]) -> None:
        for output, part in zip(outputs, work(lanes.part(group[0])), strict=True):
            output[..., group[1]] = part

    # Groups of one size leave no thread idle at the end.
    groups = lanes.groups(-(-lanes.number // -(-lanes.number // size)))
    if size * lanes.lane_bytes <= _HUGE_BYTES:
        threads.parallel_map(fill, groups)
    else:
        for group in groups:
            fill(group)
