"""The strategy for ranks near the ends of many lanes: a streaming top-k, in one read.

Only the least and the greatest values of each lane are kept, as its blocks are folded in.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise
from math import ceil, isnan, prod
from operator import add, or_
from typing import Any, NamedTuple, Self

import numpy as np
from dask.system import CPU_COUNT

from xops._backends.dask.align import split_chunks
from xops._backends.dask.blocks import pack_masked
from xops._backends.dask.graphs import FAN_IN, Graph, Index
from xops._backends.dask.rechunk import Sizes
from xops._backends.dask.recompute import Source
from xops._backends.dask.settings import holding_limit, scaled, task_bytes
from xops._backends.device import Array, DeviceContext, context_of
from xops._backends.execution import Deferred
from xops._primitives.lanes.chunked import Blocks, load_blocks
from xops._primitives.select.dask.chunked import ChunkedReduction
from xops._primitives.select.portable import Ranks, Selected, as_lanes, select
from xops._primitives.select.reduction import Reduction, prepare

# Keeping more than this share of each lane costs more than shuffling all of it.
_MAX_KEPT_SHARE = 1 / 4
# Blocks are folded in once they come to this share of what is kept. Waiting for more holds more,
# but what is kept is gone through anew for each batch.
_BATCH_SHARE = 1 / 4
# Thin blocks wait in any case until they would fill so many tasks, or that share of the limit.
_BATCH_TASKS = 8
# Lanes are folded in tiles of about this many kept bytes, so that threads share the work and only
# a tile is held twice; but each tile takes a task for every batch.
_TILE_BYTES = 8 * 2**20
_MAX_TILES = 8


@dataclass(frozen=True)
class TopK:
    """The `Ranks` of the `low` least and the `high` greatest values of a lane, ascending."""

    low: int
    high: int

    @classmethod
    def covering(cls, ranks: Ranks, length: int) -> Self:
        """Return the fewest values that hold `ranks`, among `length` values or fewer."""
        wanted = ranks(np.array([length]))[:, 0].tolist()
        low = max((rank + 1 for rank in wanted if 2 * rank < length), default=0)
        # Among fewer values, rounding may put a rank one further from the top.
        high = max((length - rank + 1 for rank in wanted if 2 * rank >= length), default=0)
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
        """Return how many of `count` values lie between the least and the greatest."""
        return context_of(count).xp.maximum(count - self.size, 0)


def applies(chunked: ChunkedReduction) -> bool:
    """Return whether `fold` can do this reduction."""
    return chunked.weights is None and bool(chunked.kept_axes) and not isnan(chunked.x.size)


def pays(chunked: ChunkedReduction) -> bool:
    """Return whether `fold` applies, and keeps little enough."""
    if not applies(chunked):
        return False
    size = TopK.covering(chunked.reduction.ranks, chunked.lane_length).size
    held = size * chunked.lanes_per_block * chunked.x.itemsize * (1 + 2 * _BATCH_SHARE)
    return held <= holding_limit() and size <= chunked.lane_length * _MAX_KEPT_SHARE


def fold(chunked: ChunkedReduction) -> Array:
    """Fold each column's blocks into its top-k, and select among those."""
    return chunked.restore_chunks(_FoldGraph(chunked.map(pack_masked)).build())


class _FoldGraph:
    """The graph of `fold`, as it is being built."""

    def __init__(self, chunked: ChunkedReduction) -> None:
        self.chunked, chunks, limit = chunked, chunked.x.chunks, holding_limit()
        top_k = TopK.covering(chunked.reduction.ranks, chunked.lane_length)
        row_bytes = chunked.lanes_per_block * chunked.x.itemsize
        kept_bytes = top_k.size * row_bytes
        thickness = prod(max(chunks[axis]) for axis in chunked.reduction.axes)
        # Blocks that shrink a lot by themselves are folded where they lie, and combined in a tree.
        # A tree of larger results would hold many at once, so those take their blocks in a chain.
        self.is_chain = FAN_IN * top_k.size > thickness
        min_batch_bytes = min(_BATCH_TASKS * task_bytes(), limit // _BATCH_TASKS)
        min_batch = min_batch_bytes // (row_bytes * thickness)
        self.batch = max(ceil(top_k.size * _BATCH_SHARE / thickness), min_batch)
        # Reading could outrun folding. Where that would exceed the limit, it goes on in stages of
        # so many batches, two at a time. They are short because Dask reads all that it may.
        self.is_staged = chunked.column_bytes + kept_bytes > limit
        blocks_allowed = (limit // row_bytes - top_k.size) // thickness
        self.stage = max(1, min(CPU_COUNT, blocks_allowed // 2) // self.batch)
        tiles = min(ceil(kept_bytes / max(scaled(_TILE_BYTES), 1)), _MAX_TILES)
        tiles = tiles if self.is_chain else 1
        axis = max(chunked.kept_axes, key=lambda axis: min(max(chunks[axis]), tiles))
        self.tile_width = ceil(max(chunks[axis]) / tiles)
        self.tasks = _Tasks(chunked.reduction, chunked.x.dtype, top_k, axis)
        self.fold = Deferred(self.tasks.fold)
        self.graph = Graph(chunked.arrays, chunked.reduction, limit, self.batch, self.tile_width)
        self.source = Source(self.graph, chunked.arrays)

    def build(self) -> Array:
        """Return the result, with a block for each tile."""
        chunked, axis, chunks = self.chunked, self.tasks.axis, list(self.chunked.x.chunks)
        widths = [split_chunks((size,), self.tile_width) for size in chunks[axis]]
        tiles_before = [0, *accumulate(map(len, widths))]
        for column in chunked.columns():
            index, shape = list(column[0]), list(chunked.block_shape(column[0]))
            at = index[axis]
            tiles = [slice(*ends) for ends in pairwise([0, *accumulate(widths[at])])]
            kept = self._add_chain(column, tiles) if self.is_chain else [self._add_tree(column)]
            for tile, last in enumerate(kept):
                index[axis], shape[axis] = tiles_before[at] + tile, widths[at][tile]
                finalize = Deferred(self.tasks.finalize, tuple(shape))
                self.graph.output(chunked.result_index(index), finalize, last)
        chunks[axis] = split_chunks(chunks[axis], self.tile_width)
        return self.graph.array(chunked.result_chunks(chunks), chunked.meta)

    def _add_tree(self, column: list[Index]) -> Any:
        leaves = [
            self.graph.add("fold", index, self.fold, slice(None), None, self._blocks(index, 0))
            for index in column
        ]
        return self.graph.tree("combine", column[0], Deferred(self.tasks.combine), leaves)

    def _add_chain(self, column: list[Index], tiles: list[slice]) -> list[Any]:
        history: list[list[Any]] = [[None] * len(tiles)]
        gate = None
        for done, start in enumerate(range(0, len(column), self.batch)):
            first = column[start]
            if self.is_staged and done > self.stage and done % self.stage == 0:
                gate = self.graph.barrier("wait", first, history[done - self.stage])
            blocks = [self._blocks(index, 1, gate) for index in column[start : start + self.batch]]
            folds = (
                self.graph.add("fold", (*first, n), self.fold, tile, history[-1][n], *blocks)
                for n, tile in enumerate(tiles)
            )
            history.append(list(folds))
        return history[-1]

    def _blocks(self, index: Index, number: int, after: Any = None) -> Any:
        return self.chunked.blocks(self.source.block, index, number, after)


class _Kept(NamedTuple):
    """The top-k of part of some lanes. `selected.count` is that of the whole part."""

    selected: Selected
    masked: bool


class _Rows(NamedTuple):
    """Candidates for the top-k, with a lane to a column."""

    values: Array
    where: Array | None
    masked: bool


@dataclass(frozen=True)
class _Tasks:
    """The tasks of `fold`. They take the lanes in tiles, which are slices along `axis`."""

    reduction: Reduction
    dtype: np.dtype[Any]
    top_k: TopK
    axis: int

    def fold(self, tile: slice, kept: _Kept | None, *blocks: Blocks) -> _Kept:
        """Fold one tile of some more blocks into `kept`."""
        ctx, _ = load_blocks(self.dtype, blocks[0])
        with ctx.current():
            rows = [self._rows(tile, block) for block in blocks]
            return self._keep(ctx, [] if kept is None else [kept], rows)

    def combine(self, *parts: _Kept) -> _Kept:
        """Return the top-k of several parts of the same lanes."""
        with (ctx := context_of(parts[0].selected.values)).current():
            return self._keep(ctx, list(parts), [])

    def finalize(self, block_shape: Sizes, kept: _Kept) -> Array:
        """Return a block of the result, from the top-k of its whole lanes."""
        values, count, has_nan = kept.selected
        with (ctx := context_of(values)).current():
            ranks = self.reduction.ranks(count)
            rows = ranks - (ranks >= self.top_k.low) * self.top_k.dropped(count)
            rows = ctx.xp.broadcast_to(rows, (rows.shape[0], values.shape[1]))
            selected = Selected(ctx.xp.take_along_axis(values, rows, axis=0), count, has_nan)
            shape = self.reduction.result_shape(block_shape)
            return self.reduction.result(ctx, selected, kept.masked, shape)

    def _rows(self, tile: slice, blocks: Blocks) -> _Rows:
        ctx, arrays = load_blocks(self.dtype, blocks)
        key = (slice(None),) * self.axis + (tile,)
        tiles = (a if a is None or a.shape[self.axis] == 1 else a[key] for a in arrays)
        x, where, _, masked = prepare(ctx, *tiles)
        where = None if where is None else as_lanes(ctx, where, self.reduction.axes).T
        return _Rows(as_lanes(ctx, x, self.reduction.axes).T, where, masked)

    def _keep(self, ctx: DeviceContext, earlier: list[_Kept], parts: list[_Rows]) -> _Kept:
        """Return the top-k of new rows and of what was kept earlier."""
        xp, size = ctx.xp, self.top_k.size
        for (values, count, _), masked in earlier:
            filled = None if xp.all(count >= size) else xp.arange(size)[:, None] < count
            parts.append(_Rows(values, filled, masked))
        where = None
        if any(part.where is not None for part in parts):
            flags = [xp.asarray(True) if part.where is None else part.where for part in parts]
            shapes = [part.values.shape for part in parts]
            where = _concatenate(ctx, [*map(xp.broadcast_to, flags, shapes)])
        candidates = _concatenate(ctx, [part.values for part in parts])
        values, count, has_nan = select(ctx, candidates, (0,), where, self.top_k)
        count = reduce(add, (self.top_k.dropped(kept.selected.count) for kept in earlier), count)
        has_nan = reduce(or_, (kept.selected.has_nan for kept in earlier), has_nan)
        return _Kept(Selected(values, count, has_nan), any(part.masked for part in parts))


def _concatenate(ctx: DeviceContext, arrays: list[Array]) -> Array:
    """Join arrays along their first axis, with no copy of a single one."""
    return arrays[0] if len(arrays) == 1 else ctx.xp.concat(arrays)
