"""The shapes and strides through which kernels read arrays in place."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from xops._backends.device import Array


class Layout(NamedTuple):
    """Axes that some arrays share. A kernel takes it as `Layout<rank, number of arrays>`."""

    sizes: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    """For each array, in elements."""

    @classmethod
    def of(cls, arrays: Sequence[Array], axes: Iterable[int] | None = None) -> "Layout":
        """The given axes (by default all) of arrays of one shape, merged into as few as can be."""
        shape, steps = arrays[0].shape, [(array.strides, array.itemsize) for array in arrays]
        return _merged(shape, tuple(range(len(shape)) if axes is None else axes), *steps)

    @classmethod
    def unordered(cls, arrays: Sequence[Array], axes: Iterable[int]) -> "Layout":
        """The same, in the order of the first array's memory, for work in which order is free."""
        strides = arrays[0].strides
        return cls.of(arrays, sorted(axes, key=lambda axis: -abs(strides[axis])))

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def size(self) -> int:
        return prod(self.sizes)

    @property
    def dense(self) -> bool:
        """Whether every array is one run of adjacent elements."""
        return all(strides == (1,) for strides in self.strides)


@lru_cache(maxsize=256)
def _merged(
    shape: tuple[int, ...], axes: tuple[int, ...], *arrays: tuple[tuple[int, ...], int]
) -> Layout:
    merged: list[tuple[int, list[int]]] = []
    for axis in axes:
        size, steps = shape[axis], [strides[axis] // itemsize for strides, itemsize in arrays]
        if merged and merged[-1][1] == [size * step for step in steps]:
            merged[-1] = merged[-1][0] * size, steps
        elif size != 1:
            merged.append((size, steps))
    sizes, by_axis = zip(*merged or [(1, [1] * len(arrays))], strict=True)
    return Layout(sizes, tuple(zip(*by_axis, strict=True)))
