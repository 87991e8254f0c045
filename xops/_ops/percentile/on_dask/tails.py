"""The plan for quantiles near the ends of many lanes: one read, keeping only those ends."""

from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import add, or_
from typing import Any, NamedTuple, Self

import numpy as np
from dask.task_spec import List

from xops._backends.dask.graphs import Graph, Index
from xops._backends.dask.reread import Source
from xops._backends.dask.settings import memory_limit
from xops._backends.places import Array, Place, place_of
from xops._backends.running import Deferred
from xops._ops.percentile.finishing import finish
from xops._ops.percentile.on_dask.blocks import Call, Sizes, located, result_shape
from xops._ops.percentile.on_dask.whole_lanes import cut_up
from xops._ops.percentile.plan import Plan
from xops._ops.percentile.quantiles import Quantiles
from xops._ops.percentile.selection import Selected, as_lanes, select
from xops._ops.percentile.steps import prepare

# Keeping more than this share of each lane costs more than moving all of it.
LARGEST_SHARE = 1 / 4
# Tails are folded in slabs of about this many bytes, so that threads share the work and only a
# slab is held twice; but each slab is a task for every batch of blocks.
SLAB_BYTES = 8 * 2**20
_MOST_SLABS = 16
_FAN_IN = 4


@dataclass(frozen=True)
class Ends:
    """The `Ranks` of the `low` least and `high` greatest values of a lane, ascending."""

    low: int
    high: int

    @classmethod
    def holding(cls, quantiles: Quantiles, length: int) -> Self:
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
        xp = place_of(count).xp
        rows = xp.arange(self.size)[:, None]
        ranks = rows + (rows >= self.low) * self.dropped(count)
        return xp.minimum(ranks, xp.maximum(count - 1, 0))

    def dropped(self, count: Array) -> Array:
        return place_of(count).xp.maximum(count - self.size, 0)


class Tail(NamedTuple):
    """The ends of some stretch of lanes. `found.count` is that of the whole stretch."""

    found: Selected
    masked: bool


def ends_to_keep(call: Call) -> Ends | None:
    """What the plan would keep of each lane, or None if it does not suit the call."""
    length = call.plan.quantiles.longest
    if length is None or call.weights is not None:
        return None
    ends = Ends.holding(call.plan.quantiles, length)
    fits = 2 * _bytes(call, ends) <= memory_limit()  # with the batch that is being folded in
    return ends if fits and ends.size <= length * LARGEST_SHARE else None


def folded(call: Call, ends: Ends) -> Array:
    """Fold each column's blocks into its tails."""
    plan, x, limit = call.plan, call.x, memory_limit()
    graph = Graph(call.arrays, plan, limit)
    source = Source(graph, call.arrays)
    thickness = prod(max(x.chunks[axis]) for axis in plan.axes)
    # Blocks that shrink a lot by themselves are folded where they lie, and merged in a tree.
    # A tree of larger tails would hold several at once, so those take their blocks in turn.
    in_turn = _FAN_IN * ends.size > thickness
    slabs = min(-(-_bytes(call, ends) // SLAB_BYTES), _MOST_SLABS) if in_turn else 1
    axis = next((a for a in call.kept if max(x.chunks[a]) >= slabs), call.kept[0])
    most = -(-max(x.chunks[axis]) // slabs)
    fold = Deferred(_fold, plan, ends, axis)
    batch = -(-ends.size // thickness)
    ahead = max(2, limit // (batch * thickness * call.lanes_per_block * x.itemsize) - 1)

    def in_tree(column: list[Index], cuts: list[slice]) -> list[Any]:
        leaves = [
            graph.add("fold", index, fold, *cuts, None, List(*call.blocks(source, index)))
            for index in column
        ]
        return [graph.tree("merge", column[0], Deferred(_merge, ends), leaves, _FAN_IN)]

    def in_chain(column: list[Index], cuts: list[slice]) -> list[Any]:
        history: list[list[Any]] = [[None] * len(cuts)]
        for start in range(0, len(column), batch):
            # Reading may run ahead of folding only as far as the limit allows.
            gate = (
                graph.barrier("wait", column[start], history[-ahead])
                if len(history) > ahead
                else None
            )
            blocks = [
                List(*call.blocks(source, index, 1, gate))
                for index in column[start : start + batch]
            ]
            history.append(
                [
                    graph.add("fold", (*column[start], slab), fold, cut, history[-1][slab], *blocks)
                    for slab, cut in enumerate(cuts)
                ]
            )
        return history[-1]

    first_slab = np.cumsum([0, *(len(cut_up((size,), most)) for size in x.chunks[axis])]).tolist()
    for column in call.columns():
        index, shape = list(column[0]), list(call.shape_of(column[0]))
        sizes = cut_up((shape[axis],), most)
        cuts = [slice(sum(sizes[:n]), sum(sizes[: n + 1])) for n in range(len(sizes))]
        for slab, tail in enumerate((in_chain if in_turn else in_tree)(column, cuts)):
            index[axis], shape[axis] = first_slab[column[0][axis]] + slab, sizes[slab]
            work = Deferred(_finish, plan, ends, tuple(shape))
            graph.output(call.result_index(index), work, tail)
    chunks = [cut_up(sizes, most) if a == axis else sizes for a, sizes in enumerate(x.chunks)]
    return graph.array(call.result_chunks(chunks), call.meta)


def _bytes(call: Call, ends: Ends) -> int:
    return ends.size * call.lanes_per_block * call.x.itemsize


def _fold(plan: Plan, ends: Ends, axis: int, cut: slice, tail: Tail | None, *blocks: Any) -> Tail:
    """`tail` with the lanes at `cut` along `axis` of some more blocks folded in."""
    stretches, masked = [], False
    for arrays in blocks:
        place, arrays = located(*arrays)
        key = (slice(None),) * axis + (cut,)
        with place.current():
            block = prepare(
                place, *(a if a is None or a.shape[axis] == 1 else a[key] for a in arrays)
            )
            where = None if block.where is None else as_lanes(place, block.where, plan.axes).T
            stretches.append((as_lanes(place, block.x, plan.axes).T, where))
        masked |= block.masked
    with place.current():
        return _ends_of(place, ends, [] if tail is None else [tail], stretches, masked)


def _merge(ends: Ends, *tails: Tail) -> Tail:
    place = place_of(tails[0].found.values)
    with place.current():
        return _ends_of(place, ends, list(tails), [], False)


def _ends_of(
    place: Place, ends: Ends, tails: list[Tail], stretches: list[tuple[Array, Array]], masked: bool
) -> Tail:
    """The ends of tails and of stretches, each `(values, where)` with lanes along axis 0."""
    xp = place.xp
    earlier = [tail.found for tail in tails]
    for values, count, _ in earlier:
        full = bool(xp.all(count >= ends.size))
        stretches.append((values, None if full else xp.arange(ends.size)[:, None] < count))
    where = None
    if any(valid is not None for _, valid in stretches):
        masks = [
            xp.broadcast_to(xp.asarray(True) if w is None else w, v.shape) for v, w in stretches
        ]
        where = _stacked(place, masks)
    found = select(place, _stacked(place, [values for values, _ in stretches]), (0,), where, ends)
    count = reduce(add, (ends.dropped(one.count) for one in earlier), found.count)
    has_nan = reduce(or_, (one.has_nan for one in earlier), found.has_nan)
    return Tail(Selected(found.values, count, has_nan), masked or any(t.masked for t in tails))


def _stacked(place: Place, arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else place.xp.concat(arrays)


def _finish(plan: Plan, ends: Ends, shape: Sizes, tail: Tail) -> Array:
    values, count, has_nan = tail.found
    place = place_of(values)
    with place.current():
        ranks = plan.quantiles(count)
        rows = ranks - (ranks >= ends.low) * ends.dropped(count)
        rows = place.xp.broadcast_to(rows, (rows.shape[0], values.shape[1]))
        found = Selected(place.xp.take_along_axis(values, rows, axis=0), count, has_nan)
        return finish(place, plan, found, result_shape(plan, shape), tail.masked)
