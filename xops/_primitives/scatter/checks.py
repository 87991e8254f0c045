"""What scatter and split require of their arguments: shapes that fit, and indices in range.

Every backend checks through this module, at the call or, if it is lazy, once the values exist.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import zip_longest
from math import prod
from typing import Any, NamedTuple, NoReturn

import numpy as np

from xops._backends.device import Array, DeviceContext, context_of, to_host
from xops._backends.execution import host_callback
from xops._core import primitive
from xops.spec import DomainError, ShapeError
from xops.spec.shapes import Shape, agree


def row_shape(data_label: str, data: Shape, index_label: str, index: Shape) -> Shape:
    """Return what follows the shape `index` in the shape `data`, which must start with it."""
    if not agree(data[: len(index)], index):
        raise ShapeError(
            f"{data_label} has shape {data}; "
            f"it must start with that of {index_label}, which is {index}"
        )
    return data[len(index) :]


def common_row_shape(indices: Sequence[Shape], data: Sequence[Shape]) -> Shape:
    """Return the row shape that all pairs must share, with each size that any of them knows."""
    row = row_shape("data[0]", data[0], "indices[0]", indices[0])
    for m, (index, part) in enumerate(zip(indices, data, strict=True)):
        if part != index + row:
            own = row_shape(f"data[{m}]", part, f"indices[{m}]", index)
            if not agree(own, row):
                raise ShapeError(
                    f"data[{m}] has rows of shape {own}, and the data before it of shape {row}; "
                    "all rows must have one shape"
                )
            row = tuple(new if old is None else old for old, new in zip(row, own, strict=True))
    return row


@primitive(numpy=".cpu.plain")
def index_bounds(ctx: DeviceContext, index: Array) -> tuple[int, int]:
    """Return `(0, greatest)` for an array of indices, or `(0, -1)` if it is empty.

    If an index is negative, the first is some negative number, and the second means nothing. An
    unsigned index that the widest signed dtype cannot hold may count as negative.
    """
    if prod(index.shape) == 0:
        return 0, -1
    xp = ctx.xp
    index = xp.astype(index, ctx.dtype("int64"), copy=False)
    least, greatest = to_host(xp.stack([xp.min(index), xp.max(index)])).tolist()
    return min(least, 0), greatest


class Limit(NamedTuple):
    """The range `[0, stop)` that indices or ids must lie in.

    The methods that take `indices` take one array, or a list of them.
    """

    stop: int
    name: str = "ids"
    """What errors call the argument."""
    reason: str = "there is no such output"
    """What errors say of a value at or past `stop`."""
    part: str = ""
    """What follows `name` if only a part of the argument is checked, such as "[2]"."""

    def excludes(self, least: Any, greatest: Any) -> Any:
        """Return whether a span of values leaves the range. Arrays are taken elementwise."""
        return (least < 0) | (greatest > self.stop - 1)

    def outside(self, index: Array) -> Array:
        """Return for each value of `index`, flattened, whether it is out of range."""
        ctx = context_of(index)
        xp, widest = ctx.xp, ctx.dtype("int64")
        values = xp.reshape(xp.astype(index, widest, copy=False), (-1,))
        comparable = self._replace(stop=min(self.stop, xp.iinfo(widest).max + 1))
        return comparable.excludes(values, values)

    def check(self, indices: Any, origin: tuple[int, ...] = ()) -> int:
        """Check `indices` where they are, and return the greatest + 1.

        If they are a block of a larger array, `origin` is where it starts.
        """
        arrays = indices if isinstance(indices, list | tuple) else [indices]
        lows, highs = zip(
            *(index_bounds(context_of(index), index) for index in arrays), strict=True
        )
        return self.check_bounds(indices, min(lows), max(highs), origin)

    def check_bounds(
        self, indices: Any, least: int, greatest: int, origin: tuple[int, ...] = ()
    ) -> int:
        """Check `indices` by their known bounds, and return the greatest + 1."""
        if self.excludes(least, greatest):
            self.reject(indices, origin)
        return greatest + 1

    def reject(self, indices: Any, origin: tuple[int, ...] = ()) -> NoReturn:
        """Raise for `indices` in which a read met a value that it had no place for."""
        self.search(indices, origin)
        raise DomainError(f"{self.name} changed during the call; no other thread may write to them")

    def search(self, indices: Any, origin: tuple[int, ...] = ()) -> None:
        """Raise for the first value out of range, if any: now, or once traced values exist."""
        is_list = isinstance(indices, list | tuple)
        for m, index in enumerate(indices if is_list else [indices]):
            if prod(index.shape):
                xp, is_bad = context_of(index).xp, self.outside(index)
                first = xp.argmax(xp.astype(is_bad, xp.int8))
                label = f"{self.name}[{m}]" if is_list else self.name + self.part
                report = partial(self._report, label, tuple(index.shape), origin)
                host_callback(report, is_bad[first], first, xp.reshape(index, (-1,))[first])

    def _report(
        self,
        label: str,
        shape: tuple[int, ...],
        origin: tuple[int, ...],
        is_bad: Array,
        first: Array,
        value: Array,
    ) -> None:
        if is_bad:
            offsets = zip_longest(np.unravel_index(first, shape), origin, fillvalue=0)
            position = [int(inner + start) for inner, start in offsets]
            reason = f"{self.name} must be 0 or more" if value < 0 else self.reason
            raise DomainError(f"{label}{position or ''} is {value}; {reason}")


def option_limit(name: str, option: str, stop: int) -> Limit:
    """Return the limit that the value `stop` of an option sets for the argument `name`."""
    return Limit(stop, name, f"{name} must be less than {option}, which is {stop}")


@lru_cache(maxsize=256)
def index_limit(
    ctx: DeviceContext, size: int | None, row: Shape, dtype: Any, blocks: int = 1
) -> Limit:
    """Return the limit for a scatter's indices: `size`, or else the rows that memory holds.

    A result in several `blocks` may be that many times longer. Raise if `size` is too large.
    """
    # The standard's dtypes need not tell their size, but NumPy knows them all by name.
    itemsize = (dtype if hasattr(dtype, "itemsize") else np.dtype(ctx.dtype_name(dtype))).itemsize
    row_bytes = prod(length or 0 for length in row) * itemsize
    addressable = np.iinfo(ctx.canonicalize_dtype("int64")).max
    capacity = min(ctx.memory // max(row_bytes, 1) * blocks, addressable)
    reason = f"so many rows do not fit in memory ({ctx.memory / 2**30:.3g} GiB)"
    if size is None:
        return Limit(capacity, "indices", reason)
    if size > capacity:
        raise DomainError(f"size is {size}; {reason}")
    return option_limit("indices", "size", size)
