"""The order in which an array's axes lie in memory."""

from functools import lru_cache


@lru_cache(maxsize=256)
def by_address(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    """The axes by falling step, after those along which the address does not move."""

    def place(axis: int) -> tuple[bool, int]:
        moves = shape[axis] > 1 and strides[axis] != 0
        return moves, -abs(strides[axis]) * moves

    return tuple(sorted(range(len(shape)), key=place))
