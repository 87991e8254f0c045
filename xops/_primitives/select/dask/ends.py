"""Keeping only the least and greatest values of lanes, as their blocks come by."""

from dataclasses import dataclass
from functools import reduce
from operator import add, or_
from typing import Any, NamedTuple, Self

import numpy as np

from xops._backends.device import Array, DeviceContext, context_of
from xops._primitives.select.dask.call import Sizes, located
from xops._primitives.select.portable import Ranks, Selected, as_lanes, select
from xops._primitives.select.reduction import Reduction, prepare


@dataclass(frozen=True)
class Ends:
    """The `Ranks` of the `low` least and the `high` greatest values of a lane, ascending."""

    low: int
    high: int

    @classmethod
    def holding(cls, quantiles: Ranks, length: int) -> Self:
        """The ends in which the ranks of `quantiles` lie, among `length` values or fewer."""
        ranks = quantiles(np.array([length]))[:, 0].tolist()
        low = max((rank + 1 for rank in ranks if 2 * rank < length), default=0)
        # Among fewer values, rounding may put a rank one further from the top.
        high = max((length - rank + 1 for rank in ranks if 2 * rank >= length), default=0)
        return cls(low, high)

    @property
    def size(self) -> int:
        return self.low + self.high

    def __call__(self, count: Array) -> Array:
        xp = context_of(count).xp
        rows = xp.arange(self.size)[:, None]
        ranks = rows + (rows >= self.low) * self.dropped(count)
        return xp.minimum(ranks, xp.maximum(count - 1, 0))

    def dropped(self, count: Array) -> Array:
        """How many of so many values lie between the ends."""
        return context_of(count).xp.maximum(count - self.size, 0)


class Tails(NamedTuple):
    """The ends of some stretch of lanes. `found.count` is that of the whole stretch."""

    found: Selected
    masked: bool


class _Rows(NamedTuple):
    """Part of a block, with a lane to a column."""

    values: Array
    where: Array | None
    masked: bool


@dataclass(frozen=True)
class Folding:
    """The tasks of the plan. They take the lanes in slabs, which are slices along `axis`."""

    reduction: Reduction
    dtype: np.dtype[Any]
    ends: Ends
    axis: int

    def fold(self, slab: slice, tails: Tails | None, *blocks: list[Array]) -> Tails:
        """`tails` with one slab of some more blocks folded in; each is `[x, where, weights]`."""
        ctx, _ = located(self.dtype, *blocks[0])
        with ctx.current():
            rows = [self._rows(slab, block) for block in blocks]
            return self._ends_of(ctx, [] if tails is None else [tails], rows)

    def merge(self, *tails: Tails) -> Tails:
        with (ctx := context_of(tails[0].found.values)).current():
            return self._ends_of(ctx, list(tails), [])

    def finish(self, shape: Sizes, tails: Tails) -> Array:
        values, count, has_nan = tails.found
        with (ctx := context_of(values)).current():
            ranks = self.reduction.ranks(count)
            rows = ranks - (ranks >= self.ends.low) * self.ends.dropped(count)
            rows = ctx.xp.broadcast_to(rows, (rows.shape[0], values.shape[1]))
            found = Selected(ctx.xp.take_along_axis(values, rows, axis=0), count, has_nan)
            return self.reduction.result(
                ctx, found, tails.masked, self.reduction.result_shape(shape)
            )

    def _rows(self, slab: slice, arrays: list[Array]) -> _Rows:
        ctx, arrays = located(self.dtype, *arrays)
        key = (slice(None),) * self.axis + (slab,)
        cut = (one if one is None or one.shape[self.axis] == 1 else one[key] for one in arrays)
        x, where, _, masked = prepare(ctx, *cut)
        where = None if where is None else as_lanes(ctx, where, self.reduction.axes).T
        return _Rows(as_lanes(ctx, x, self.reduction.axes).T, where, masked)

    def _ends_of(self, ctx: DeviceContext, earlier: list[Tails], rows: list[_Rows]) -> Tails:
        xp, size = ctx.xp, self.ends.size
        for (values, count, _), masked in earlier:
            filled = None if xp.all(count >= size) else xp.arange(size)[:, None] < count
            rows.append(_Rows(values, filled, masked))
        where = None
        if any(one.where is not None for one in rows):
            flags = [xp.asarray(True) if one.where is None else one.where for one in rows]
            shapes = [one.values.shape for one in rows]
            where = _stacked(ctx, [*map(xp.broadcast_to, flags, shapes)])
        found = select(ctx, _stacked(ctx, [one.values for one in rows]), (0,), where, self.ends)
        count = reduce(add, (self.ends.dropped(one.found.count) for one in earlier), found.count)
        has_nan = reduce(or_, (one.found.has_nan for one in earlier), found.has_nan)
        return Tails(Selected(found.values, count, has_nan), any(one.masked for one in rows))


def _stacked(ctx: DeviceContext, arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else ctx.xp.concat(arrays)
