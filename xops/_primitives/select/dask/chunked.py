"""A reduction's arrays in matching blocks, and where each part of the result belongs.

A *column* is the set of blocks that hold the same lanes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import isnan, prod
from typing import Any, Self

import numpy as np

from xops._backends.dask.align import align, broadcast_index, merge_small_chunks, rechunk_axes
from xops._backends.dask.blocks import as_array, as_declared, make_meta
from xops._backends.dask.graphs import Index
from xops._backends.dask.rechunk import Chunks, Sizes, rechunk
from xops._backends.dask.recompute import estimate_nbytes
from xops._backends.device import HOST, Array, DeviceContext, common_context
from xops._backends.masked import is_masked
from xops._core.inputs import reject_masked
from xops._primitives.select.reduction import Reduction

# The most bytes of one lane, or of results, that a task should hold.
LARGE_BYTES = 128 * 2**20


@dataclass(frozen=True)
class ChunkedReduction:
    """A reduction of Dask arrays that are aligned. Sizes that are unknown are NaN."""

    reduction: Reduction
    x: Array
    where: Array | None
    weights: Array | None

    @classmethod
    def align(cls, reduction: Reduction, x: Array, where: Array, weights: Array) -> Self:
        """Cut the arrays into matching blocks. Any may be NumPy's, and the last two None."""
        named = {"where": where, "weights": weights}
        others = {name: array for name, array in named.items() if array is not None}
        x, *aligned = align(x, others)
        return cls(reduction, x, **named | dict(zip(others, aligned, strict=True)))

    @property
    def arguments(self) -> tuple[Array, Array | None, Array | None]:
        return self.x, self.where, self.weights

    @property
    def arrays(self) -> list[Array]:
        return [array for array in self.arguments if array is not None]

    @property
    def kept_axes(self) -> list[int]:
        return [axis for axis in range(self.x.ndim) if axis not in self.reduction.axes]

    @property
    def results_per_lane(self) -> int:
        return prod(self.reduction.leading_shape)

    @property
    def lane_length(self) -> Any:
        return prod(self.x.shape[axis] for axis in self.reduction.axes)

    @property
    def lanes_per_block(self) -> Any:
        """The most lanes that a block has a part of."""
        return prod(max(self.x.chunks[axis]) for axis in self.kept_axes)

    @property
    def blocks_per_column(self) -> int:
        return prod(self.x.numblocks[axis] for axis in self.reduction.axes)

    @property
    def column_bytes(self) -> float:
        """The size of the largest column, estimated if it is unknown."""
        if 0 in self.x.shape:
            return 0
        if isnan(self.x.size):
            return estimate_nbytes(self.x) * self.blocks_per_column / self.x.npartitions
        return self.lanes_per_block * self.lane_length * self.x.itemsize

    @property
    def block_bytes(self) -> float:
        """The mean size of that column's blocks."""
        return self.column_bytes / self.blocks_per_column

    @property
    def meta(self) -> Array:
        """An empty array of the kind that the result's blocks will be."""
        ndim = len(self.reduction.result_shape(self.x.shape))
        meta = make_meta(self.arrays, ndim, self.reduction.dtype)
        return np.ma.asarray(meta) if any(is_masked(a._meta) for a in self.arrays) else meta

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Return the same reduction of `function(array)` for each array."""
        arrays = (None if array is None else function(array) for array in self.arguments)
        return type(self)(self.reduction, *arrays)

    def rechunk(self, chunks: Mapping[int, Sizes | None]) -> Self:
        """Change the sizes along some axes; None stands for one block."""
        return self.map(lambda array: rechunk_axes(array, chunks))

    def merge_small_blocks(self) -> Self:
        """Join small neighbors within each column."""
        return self.rechunk(merge_small_chunks(self.x, self.reduction.axes, self.block_bytes))

    def columns(self) -> Iterator[list[Index]]:
        """Yield the indices of each column's blocks."""
        ranges: list[Sequence[int]] = [range(count) for count in self.x.numblocks]
        for position in product(*(ranges[axis] for axis in self.kept_axes)):
            fixed = {axis: [at] for axis, at in zip(self.kept_axes, position, strict=True)}
            yield list(product(*(fixed.get(axis, along) for axis, along in enumerate(ranges))))

    def block_shape(self, index: Index) -> Sizes:
        """Return the shape of a block of `x`."""
        return tuple(sizes[at] for sizes, at in zip(self.x.chunks, index, strict=True))

    def blocks(self, read: Callable[..., Any], index: Index, *options: Any) -> list[Any]:
        """Return a task's arguments `x, where, weights`, from a method of a `Source`."""
        return [
            None if array is None else read(array, broadcast_index(array, index), *options)
            for array in self.arguments
        ]

    def result_index(self, index: Sequence[int]) -> Index:
        """Return the block of the result for the lanes of a block."""
        return self.reduction.arrange([0] * len(self.reduction.leading_shape), index, 0)

    def result_chunks(self, chunks: Sequence[Sizes]) -> Chunks:
        """Return the chunks of the result, if those of the kept axes are as in `chunks`."""
        leading = [(size,) for size in self.reduction.leading_shape]
        return self.reduction.arrange(leading, chunks, (1,))

    def restore_chunks(self, result: Array) -> Array:
        """Give `result` the chunks of `x`, unless that makes its blocks large.

        With finer ones, `x - result` would have to cut up all of `x`.
        """
        result_bytes = self.results_per_lane * self.lanes_per_block * result.itemsize
        if result_bytes > max(self.block_bytes, LARGE_BYTES):
            return result
        return rechunk(result, self.result_chunks(self.x.chunks))


def load_blocks(dtype: np.dtype[Any], *blocks: Array) -> tuple[DeviceContext, list[Array]]:
    """Return a task's device, and its blocks of `x`, `where` and `weights` as arrays there."""
    arrays = [None if block is None else as_array(block) for block in blocks]
    ctx = common_context(arrays)
    with ctx.current():
        arrays[0] = as_declared("x", arrays[0], dtype)
        if ctx is HOST:
            return ctx, arrays
        for name, array in zip(("x", "where", "weights"), arrays, strict=True):
            reject_masked(name, array)
        return ctx, [*map(ctx.to_device, arrays)]
