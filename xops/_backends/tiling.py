"""Cutting ranges and shapes into tiles."""

from collections.abc import Sequence
from itertools import product, repeat
from math import prod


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
