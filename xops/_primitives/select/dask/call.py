"""A call's arrays cut into matching blocks, and where each part of the result belongs.

A *column* is the set of blocks that hold the same lanes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import isnan, prod
from typing import Any, Self

import dask.array as da
import numpy as np

from xops._backends.dask.blocks import as_array, as_declared
from xops._backends.dask.graphs import Index
from xops._backends.dask.rechunk import rechunk
from xops._backends.dask.recompute import Source, estimate_nbytes
from xops._backends.dask.settings import task_bytes
from xops._backends.device import HOST, Array, DeviceContext, common_context
from xops._backends.execution import Deferred
from xops._backends.masked import is_masked
from xops._backends.tiling import split_range
from xops._core.inputs import reject_masked
from xops._primitives.select.reduction import Reduction
from xops.spec import ShapeError

Sizes = tuple[Any, ...]
"""The chunks along one axis. They are NaN if unknown."""


@dataclass(frozen=True)
class Call:
    """Dask arrays of one rank. Along an axis each has the blocks of `x`, or one to broadcast."""

    reduction: Reduction
    x: Array
    where: Array | None
    weights: Array | None

    @classmethod
    def aligned(
        cls, reduction: Reduction, x: Array, where: Array | None, weights: Array | None
    ) -> Self:
        """The call on these arrays, any of which may be NumPy's."""
        x = _lazy(x, "auto")
        others = [None if one is None else _beside(x, one) for one in (where, weights)]
        call = cls(reduction, x, *others)
        call = call.rechunked({axis: call._common_sizes(axis) for axis in range(x.ndim)})
        x = call.x
        for name, other in (("where", call.where), ("weights", call.weights)):
            if other is not None and isnan(x.size * other.size):
                fits = Deferred(_if_fitting, name, other.numblocks)
                axes = tuple(range(x.ndim))
                x = da.blockwise(fits, axes, x, axes, other, axes, meta=x._meta, align_arrays=False)
        return cls(reduction, x, call.where, call.weights)

    @property
    def arguments(self) -> tuple[Array, Array | None, Array | None]:
        return self.x, self.where, self.weights

    @property
    def arrays(self) -> list[Array]:
        return [one for one in self.arguments if one is not None]

    @property
    def kept(self) -> list[int]:
        return [axis for axis in range(self.x.ndim) if axis not in self.reduction.axes]

    @property
    def results_per_lane(self) -> int:
        return prod(self.reduction.leading_shape)

    @property
    def lane_length(self) -> Any:
        """NaN if it is unknown."""
        return prod(self.x.shape[axis] for axis in self.reduction.axes)

    @property
    def crosses_blocks(self) -> bool:
        return any(self.x.numblocks[axis] > 1 for axis in self.reduction.axes)

    @property
    def lanes_per_block(self) -> Any:
        """The most lanes that a block has a part of; NaN if that is unknown."""
        return prod(max(self.x.chunks[axis]) for axis in self.kept)

    @property
    def column_bytes(self) -> float:
        """The size of the largest column, estimated if it is unknown."""
        lanes = prod(self.x.shape[axis] for axis in self.kept)
        return estimate_nbytes(self.x) * self.lanes_per_block / lanes if lanes else 0

    @property
    def block_bytes(self) -> float:
        """The mean size of that column's blocks."""
        return self.column_bytes / prod(self.x.numblocks[axis] for axis in self.reduction.axes)

    @property
    def meta(self) -> Array:
        """An empty array of the kind that the result's blocks will be."""
        metas = [one._meta for one in self.arrays]
        ctx = common_context(metas)
        with ctx.current():
            meta = ctx.xp.empty(
                (0,) * len(self.reduction.result_shape(self.x.shape)),
                dtype=ctx.dtype(self.reduction.dtype),
            )
        return np.ma.asarray(meta) if any(map(is_masked, metas)) else meta

    def rechunked(self, chunks: Mapping[int, Sizes | None]) -> Self:
        """The call with other sizes along some axes; None stands for one block."""

        def recut(array: Array) -> Array:
            new = list(array.chunks)
            for axis, sizes in chunks.items():
                whole = sizes is None or array.shape[axis] == 1
                new[axis] = (array.shape[axis],) if whole else sizes
            return rechunk(array, tuple(new))

        return type(self)(
            self.reduction, *(one if one is None else recut(one) for one in self.arguments)
        )

    def merged(self, axes: Sequence[int], block_bytes: float) -> dict[int, Sizes | None]:
        """Sizes along `axes` that give a task its fill of blocks of so many bytes."""
        chunks: dict[int, Sizes | None] = {}
        room = task_bytes() // max(block_bytes, 1)
        for axis in reversed(axes):
            sizes = self.x.chunks[axis]
            if room >= 2 and len(sizes) > 1 and not isnan(sum(sizes)):
                chunks[axis] = tuple(
                    sum(sizes[span]) for span in split_range(len(sizes), int(room))
                )
                room //= min(len(sizes), room)
        return chunks

    def columns(self) -> Iterator[list[Index]]:
        """The indices of each column's blocks."""
        ranges = [range(count) for count in self.x.numblocks]
        for position in product(*(ranges[axis] for axis in self.kept)):
            fixed = dict(zip(self.kept, position, strict=True))
            yield list(product(*([fixed[a]] if a in fixed else r for a, r in enumerate(ranges))))

    def shape_of(self, index: Index) -> Sizes:
        return tuple(sizes[at] for sizes, at in zip(self.x.chunks, index, strict=True))

    def blocks(self, source: Source, index: Index, number: int = 0, after: Any = None) -> list[Any]:
        """The arguments `x, where, weights` of a task that works on one block."""
        return [
            None if one is None else source.block(one, _within(one, index), number, after)
            for one in self.arguments
        ]

    def result_index(self, index: Sequence[int]) -> Index:
        return self.reduction.arrange([0] * len(self.reduction.leading_shape), index, 0)

    def result_chunks(self, chunks: Sequence[Sizes]) -> tuple[Sizes, ...]:
        return self.reduction.arrange(
            [(size,) for size in self.reduction.leading_shape], chunks, (1,)
        )

    def _common_sizes(self, axis: int) -> Sizes | None:
        """Those of `x`, less empty blocks. Unknown sizes can match only block for block."""
        sizes = self.x.chunks[axis]
        cuts = [one.chunks[axis] for one in self.arrays if one is self.x or one.shape[axis] != 1]
        unknown = [isnan(sum(one)) for one in cuts]
        if not any(unknown):
            return tuple(filter(None, sizes)) or None
        return sizes if all(unknown) and len(set(map(len, cuts))) == 1 else None


def cut_up(sizes: Sizes, most: int) -> Sizes:
    """Each of `sizes` in about equal parts of at most `most`."""
    counts = [-(-size // most) for size in sizes]
    pairs = zip(sizes, counts, strict=True)
    return tuple((size + part) // count for size, count in pairs for part in range(count))


def located(dtype: np.dtype[Any], x: Array, *others: Array) -> tuple[DeviceContext, list[Array]]:
    """Where a task works, and its blocks of `x`, `where` and `weights` as arrays there."""
    blocks = [one if one is None else as_array(one) for one in (x, *others)]
    ctx = common_context(blocks)
    with ctx.current():
        blocks[0] = as_declared("x", blocks[0], dtype)
    if ctx is HOST:
        return ctx, blocks
    for name, block in zip(("x", "where", "weights"), blocks, strict=True):
        reject_masked(name, block)
    with ctx.current():
        return ctx, [*map(ctx.to_device, blocks)]


def _lazy(array: Array, chunks: Any) -> Array:
    if isinstance(array, da.Array):
        return array
    return da.from_array(array, chunks if array.size else -1, asarray=False)


def _beside(x: Array, other: Array) -> Array:
    """`other` as a Dask array of `x`'s rank."""
    if other.ndim < x.ndim:
        other = other.reshape((1,) * x.ndim) if other.shape == () else other
        other = other[(None,) * (x.ndim - other.ndim)]
    pairs = zip(x.chunks, other.shape, strict=True)
    return _lazy(other, tuple(sizes if sum(sizes) == size else -1 for sizes, size in pairs))


def _within(array: Array, index: Index) -> Index:
    return tuple(min(at, count - 1) for at, count in zip(index, array.numblocks, strict=True))


def _if_fitting(name: str, numblocks: Index, x: Array, other: Array) -> Array:
    for size, wanted, count in zip(other.shape, x.shape, numblocks, strict=True):
        if size != wanted and (size, count) != (1, 1):
            raise ShapeError(
                f"a block of {name} has shape {other.shape}, and that of x {x.shape}; unknown "
                "chunk sizes must match, or else be found first with compute_chunk_sizes()"
            )
    return x
