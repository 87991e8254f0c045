"""The shapes and strides through which kernels read arrays in place."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xops._backends.places import Array


class Layout(NamedTuple):
    """Axes that some arrays share. A kernel takes it as `Layout<rank, number of arrays>`."""

    sizes: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    """For each array, in elements."""

    @classmethod
    def of(cls, arrays: Sequence[Array], axes: Iterable[int] | None = None) -> "Layout":
        """The given axes (by default all) of arrays of one shape, merged into as few as can be."""
        shape = arrays[0].shape
        strides = [[stride // array.itemsize for stride in array.strides] for array in arrays]
        merged: list[tuple[int, list[int]]] = []
        for axis in range(len(shape)) if axes is None else axes:
            size, steps = shape[axis], [each[axis] for each in strides]
            if merged and merged[-1][1] == [size * step for step in steps]:
                merged[-1] = merged[-1][0] * size, steps
            elif size != 1:
                merged.append((size, steps))
        sizes, by_axis = zip(*merged or [(1, [1] * len(arrays))], strict=True)
        return cls(sizes, tuple(zip(*by_axis, strict=True)))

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

    def packed(self) -> np.ndarray[Any, Any]:
        """The struct's bytes as an array of one element, which CuPy passes by value."""
        numbers = np.array([self.sizes, *self.strides], np.int64).ravel()
        return numbers.view([("numbers", np.int64, numbers.shape)])
