"""How an array's axes lie in memory."""

from functools import lru_cache

Strides = tuple[int, ...]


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
