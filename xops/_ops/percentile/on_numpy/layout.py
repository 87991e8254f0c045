"""An array seen as lanes, in the order that it lies in memory, and cut into pieces."""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xops._backends.cpu.threads import boxes

Array: TypeAlias = np.ndarray[Any, Any]
Index: TypeAlias = tuple[slice, ...]


# NumPy copies slowly along an axis shorter than this, such as that of colours.
_FEW = 8


class Lanes(NamedTuple):
    """`x` and `where` with the kept axes first, then the reduced; in each the widest step first."""

    x: Array
    where: Array | None
    kept: int

    @property
    def number(self) -> int:
        return prod(self.x.shape[: self.kept])

    @property
    def length(self) -> int:
        return prod(self.x.shape[self.kept :])

    @property
    def lane_bytes(self) -> int:
        return self.length * self.x.itemsize

    @property
    def interleaved(self) -> bool:
        """Whether neighbours in memory belong to different lanes."""
        return _interleaved(self.x, self.kept)

    def part(self, index: Index) -> "Lanes":
        """What lies at `index`, as a view."""
        return Lanes(self.x[index], None if self.where is None else self.where[index], self.kept)

    def groups(self, size: int) -> list[tuple[Index, slice]]:
        """Cut into groups of at most `size` lanes: the index of each, and its lanes' numbers."""
        groups, stop = [], 0
        for box in boxes(self.x.shape[: self.kept], size):
            start, stop = stop, stop + prod([cut.stop - cut.start for cut in box])
            groups.append((box, slice(start, stop)))
        return groups

    def runs(self, size: int) -> list[Index]:
        """Cut a single lane into runs of at most `size` values."""
        return boxes(self.x.shape, size)

    def matrix(self, array: Array) -> Array:
        """`x` or `where` with a lane to a row. It is copied, in its own order, if it must be."""
        if array.ndim == 2 and self.kept == 1:
            return array
        if (
            not _interleaved(array, self.kept)
            or array.shape[self.kept - 1] < _FEW <= array.shape[-1]
        ):
            return array.reshape(self.number, -1)
        rolled = array.transpose(*range(self.kept, array.ndim), *range(self.kept))
        return rolled.reshape(-1, self.number).T


@lru_cache(maxsize=256)
def memory_order(
    shape: tuple[int, ...], strides: tuple[int, ...], axes: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The kept axes and the reduced ones, each by falling step, after those that do not move."""

    def step(axis: int) -> float:
        return -abs(strides[axis]) if shape[axis] > 1 and strides[axis] else -np.inf

    kept = (axis for axis in range(len(shape)) if axis not in axes)
    return tuple(sorted(kept, key=step)), tuple(sorted(axes, key=step))


def _interleaved(array: Array, kept: int) -> bool:
    if not 0 < kept < array.ndim or array.shape[kept - 1] == 1:
        return False
    return 0 < abs(array.strides[kept - 1]) < abs(array.strides[-1])
