"""Traversing arrays: the order of their axes in memory, and cutting them into tiles."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product, repeat
from math import prod

Strides = tuple[int, ...]


def ceil_div(dividend: int, divisor: int) -> int:
    """Return the quotient, rounded up."""
    return -(-dividend // divisor)


def split_range(size: int, step: int) -> list[slice]:
    """Cut `range(size)` into slices of `step`, the last of which may be shorter."""
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def split_shape(
    shape: tuple[int, ...], size: int, axes: Sequence[int] | None = None
) -> list[tuple[slice, ...]]:
    """Cut `shape` along `axes` (by default all) into tiles of at most `size` positions on those.

    With ascending axes, each tile is contiguous in row-major order, and follows the one before.
    """
    if prod(shape) <= size:
        return [tuple(map(slice, repeat(0), shape))]
    cuts = [[slice(0, length)] for length in shape]
    for axis in reversed(range(len(shape)) if axes is None else axes):
        cuts[axis] = split_range(shape[axis], max(size, 1))
        size //= shape[axis]
    return list(product(*cuts))


@lru_cache(maxsize=256)
def memory_order(shape: tuple[int, ...], strides: Strides) -> tuple[int, ...]:
    """Return the axes by decreasing absolute stride, with broadcast and length-1 axes first."""

    def sort_key(axis: int) -> tuple[bool, int]:
        moves = shape[axis] > 1 and strides[axis] != 0
        return moves, -abs(strides[axis]) * moves

    return tuple(sorted(range(len(shape)), key=sort_key))


@lru_cache(maxsize=256)
def coalesce(shape: tuple[int, ...], *strides: Strides) -> list[tuple[int, Strides]]:
    """Merge adjacent axes that every array steps through evenly, and drop those of length 1.

    The arrays share `shape`, and each has its `strides`. Return the length of each merged axis,
    outermost first, with every array's stride along it.
    """
    merged: list[tuple[int, Strides]] = []
    for length, *inner in zip(shape, *strides, strict=True):
        if length == 1:
            continue
        if merged and merged[-1][1] == tuple(length * stride for stride in inner):
            length *= merged.pop()[0]
        merged.append((length, tuple(inner)))
    return merged
