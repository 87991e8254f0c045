"""What a pass needs to know of a stretch of one lane: the values that count, and their census."""

from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from xops._backends.dask.checksum import checksum
from xops._backends.device import HOST, Array, DeviceContext
from xops._primitives.select.portable import find_valid
from xops._primitives.select.reduction import Reduction
from xops._primitives.weighted.portable import weigh
from xops.spec.dtypes import FLOAT, name_of


class Census(NamedTuple):
    """What every pass finds alike, unless the data changed."""

    length: int = 0
    counted: int = 0
    has_nan: bool = False
    least_weight: float = np.inf
    most_weight: float = 0.0
    checksum: int = 0

    def join(self, later: "Census") -> "Census":
        return Census(
            self.length + later.length,
            self.counted + later.counted,
            self.has_nan or later.has_nan,
            min(self.least_weight, later.least_weight),
            max(self.most_weight, later.most_weight),
            hash((self.checksum, later.checksum)),
        )


class Stretch(NamedTuple):
    """Contiguous vectors of values that count, and of their weights."""

    values: Array
    weights: Array | None
    census: Census


class Search(Protocol):
    """A way to find a lane's ranks in a fixed number of passes, each of which narrows them down.

    A *clue* is what the pass before concluded, and None at first.
    """

    stretch: ClassVar[int]
    """How many values it looks at in one go."""

    @property
    def steps(self) -> tuple[str, ...]:
        """A name for each pass."""

    def look(self, ctx: DeviceContext, stretch: Stretch, clue: Any) -> Any:
        """What a stretch that is not empty has to tell."""

    def merge(self, ctx: DeviceContext, parts: list[Any]) -> Any:
        """What several have to tell together."""

    def conclude(self, ctx: DeviceContext, whole: Any, census: Census, clue: Any) -> Any:
        """The next clue; or after the last pass, the values at the ranks."""


def stretch_of(
    ctx: DeviceContext, reduction: Reduction, x: Array, where: Array, weights: Array
) -> Stretch:
    """What counts of a vector `x` that is not empty. `where` and `weights` may be None."""
    xp, length, x = ctx.xp, x.shape[0], _packed(ctx, x)
    if weights is None:
        counts, has_nan = find_valid(ctx, x[None], None if where is None else where[None])
        values = x if counts is None else xp.compress(counts[0], x)
        census = Census(length, values.size, bool(has_nan[0]), 1.0, 1.0, checksum(values))
        return Stretch(values, None, census)
    lanes, weights, survey = weigh(
        ctx, reduction.weighted_query._replace(axes=(0,)), x, where, weights
    )
    count, has_nan, least, most = (one.item() for one in survey)
    values, weights = lanes[0].astype(x.dtype, copy=False), _packed(ctx, weights[0])
    if count < length:
        counts = weights > 0
        values, weights = xp.compress(counts, values), xp.compress(counts, weights)
    census = Census(length, count, has_nan, least, most, checksum(weights, checksum(values)))
    return Stretch(values, weights, census)


def as_keys(values: Array) -> Array:
    """Values other than NaN as numbers of the same order, which every device sorts fast and right.

    Narrow floats become integers, since CuPy compares their subnormals as zero.
    """
    if values.dtype.kind in "bmM":  # any byte but 0 may stand for True
        return values.view("uint8" if values.dtype == bool else "int64")
    return _mirrored(values.view(f"i{values.itemsize}")) if _is_narrow(values.dtype) else values


def from_keys(keys: Array, dtype: np.dtype[Any]) -> Array:
    return (_mirrored(keys) if _is_narrow(dtype) else keys).view(dtype)


def _packed(ctx: DeviceContext, x: Array) -> Array:
    return np.require(x, requirements=["C", "A"]) if ctx is HOST else ctx.xp.ascontiguousarray(x)


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize <= 4 and name_of(dtype) in FLOAT


def _mirrored(bits: Array) -> Array:
    """Turn sign and magnitude into two's complement, or back."""
    flip = bits >> (8 * bits.itemsize - 1)
    flip &= np.iinfo(bits.dtype).max
    flip ^= bits
    return flip
