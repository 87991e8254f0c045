"""What selection needs with or without kernels: groups of lanes on threads, and samples."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from threading import get_ident
from typing import NamedTuple, TypeVar

import numpy as np

from xops._backends.cpu import threads
from xops._backends.tiling import ceil_div
from xops._primitives.select.cpu.layout import Array, Index, Lanes, Select

T = TypeVar("T")

GROUP_BYTES = 2**20
"""A group of this size stays in the cache, and is worth its turns with Python's lock."""
# Threads share out groups up to this size, and beyond it the segments of each, to heed Ctrl-C.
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


def fill_by_groups(
    outputs: Sequence[Array], lanes: Lanes, size: int, work: Callable[[Lanes], Sequence[Array]]
) -> None:
    """Fill `outputs`, whose last axis runs over the lanes, with what `work` makes of each group."""

    def fill(group: tuple[Index, slice]) -> None:
        index, numbers = group
        for output, part in zip(outputs, work(lanes.part(index)), strict=True):
            output[..., numbers] = part

    # Groups of one size leave no thread idle at the end.
    group_count = ceil_div(lanes.number, size)
    groups = lanes.groups(ceil_div(lanes.number, group_count))
    if size * lanes.lane_bytes <= _HUGE_BYTES:
        threads.parallel_map(fill, groups)
    else:
        for group in groups:
            fill(group)


@lru_cache(maxsize=4)
def sample_positions(length: int, size: int) -> Array:
    """Return `size` ascending positions below `length`: a random one in each of as many parts.

    Unlike a fixed stride, they cannot fall in with a period of the data.
    """
    fractions = (np.arange(size) + np.random.default_rng(0).random(size)) / size
    positions: Array = np.minimum(fractions * length, length - 1).astype(np.int64)
    positions.setflags(write=False)
    return positions


def per_thread(make: Callable[[], T]) -> tuple[Callable[[], T], dict[int, T]]:
    """Return a function that gives each thread its own result of `make`, and a dict of those."""
    states: dict[int, T] = {}

    def get() -> T:
        if get_ident() not in states:
            states[get_ident()] = make()
        return states[get_ident()]

    return get, states
