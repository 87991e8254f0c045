"""A reduction of Dask arrays, as every strategy takes it."""

from dataclasses import dataclass
from functools import partial
from typing import Self

from xops._backends.dask.align import align
from xops._backends.device import Array, DeviceContext
from xops._primitives.lanes.chunked import ChunkedLanes
from xops._primitives.lanes.portable import LaneFunction
from xops._primitives.select.reduction import Reduction, specialize_reduction


@dataclass(frozen=True)
class ChunkedReduction(ChunkedLanes):
    """A reduction of `x`, `where` and `weights`, in matching blocks."""

    reduction: Reduction

    @classmethod
    def align(cls, reduction: Reduction, x: Array, where: Array, weights: Array) -> Self:
        """Cut the arrays into matching blocks. Any may be NumPy's, and the last two None."""
        function = LaneFunction(
            apply=partial(_reduce, reduction),
            axes=reduction.axes,
            lengths=(1 if reduction.keepdims else None,) * len(reduction.axes),
            dtype=reduction.dtype,
            leading_shape=reduction.leading_shape,
        )
        return cls(function, align({"x": x, "where": where, "weights": weights}), reduction)

    @property
    def weights(self) -> Array | None:
        return self.arguments["weights"]


def _reduce(reduction: Reduction, ctx: DeviceContext, *arrays: Array) -> Array:
    return specialize_reduction(ctx, reduction, *arrays)(*arrays)
