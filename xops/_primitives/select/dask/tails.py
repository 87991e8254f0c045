"""The plan for quantiles near the ends of many lanes: one read, keeping only those ends."""

from itertools import accumulate, pairwise
from math import ceil, isnan, prod
from typing import Any

from dask.system import CPU_COUNT
from dask.task_spec import List

from xops._backends.dask.graphs import Graph, Index
from xops._backends.dask.recompute import Source
from xops._backends.dask.settings import holding_limit, task_bytes
from xops._backends.device import Array
from xops._backends.execution import Deferred
from xops._primitives.select.dask.call import Call, cut_up
from xops._primitives.select.dask.ends import Ends, Folding

# Keeping more than this share of each lane costs more than moving all of it.
LARGEST_SHARE = 1 / 4
# Blocks are folded in once they come to this share of the tails. Waiting for more holds more,
# but the tails are gone through anew for each batch.
_BATCH_SHARE = 1 / 4
# Thin blocks wait in any case until they would fill so many tasks, or that share of the limit.
_BATCH_TASKS = 8
# Tails are folded in slabs of about this many bytes, so that threads share the work and only a
# slab is held twice; but each slab takes a task for every batch.
SLAB_BYTES = 8 * 2**20
_MOST_SLABS = 8
_FAN_IN = 4


def ends_to_keep(call: Call) -> Ends | None:
    """What the plan would keep of each lane, or None if it does not suit the call."""
    length = call.lane_length
    if isnan(length) or call.weights is not None:
        return None
    ends = Ends.holding(call.reduction.ranks, length)
    held = ends.size * call.lanes_per_block * call.x.itemsize * (1 + 2 * _BATCH_SHARE)
    return ends if held <= holding_limit() and ends.size <= length * LARGEST_SHARE else None


def folded(call: Call, ends: Ends) -> Array:
    """Fold each column's blocks into its tails."""
    return _Folds(call, ends).result()


class _Folds:
    """The graph of the plan, as it is being built."""

    def __init__(self, call: Call, ends: Ends) -> None:
        self.call, chunks, limit = call, call.x.chunks, holding_limit()
        self.graph = Graph(call.arrays, call.reduction, limit)
        self.source = Source(self.graph, call.arrays)
        row_bytes = call.lanes_per_block * call.x.itemsize
        thickness = prod(max(chunks[axis]) for axis in call.reduction.axes)
        # Blocks that shrink a lot by themselves are folded where they lie, and merged in a tree.
        # A tree of larger tails would hold many at once, so those take their blocks in turn.
        self.in_turn = _FAN_IN * ends.size > thickness
        least = min(_BATCH_TASKS * task_bytes(), limit // _BATCH_TASKS) // (row_bytes * thickness)
        self.batch = max(ceil(ends.size * _BATCH_SHARE / thickness), least)
        # Reading could outrun folding. Where that would exceed the limit, it goes on in stages of
        # so many batches, two at a time. They are short because Dask reads all that it may.
        self.staged = call.column_bytes + ends.size * row_bytes > limit
        room = (limit // row_bytes - ends.size) // thickness
        self.stage = max(1, min(CPU_COUNT, room // 2) // self.batch)
        slabs = min(ceil(ends.size * row_bytes / SLAB_BYTES), _MOST_SLABS) if self.in_turn else 1
        self.axis = max(call.kept, key=lambda axis: min(max(chunks[axis]), slabs))
        self.width = ceil(max(chunks[self.axis]) / slabs)
        self.folding = Folding(call.reduction, call.x.dtype, ends, self.axis)
        self.fold = Deferred(self.folding.fold)

    def result(self) -> Array:
        call, axis, chunks = self.call, self.axis, list(self.call.x.chunks)
        widths = [cut_up((size,), self.width) for size in chunks[axis]]
        slabs_before = [0, *accumulate(map(len, widths))]
        for column in call.columns():
            at, index, shape = column[0][axis], list(column[0]), list(call.shape_of(column[0]))
            slabs = [slice(*ends) for ends in pairwise([0, *accumulate(widths[at])])]
            tails = self._chain(column, slabs) if self.in_turn else [self._tree(column)]
            for slab, last in enumerate(tails):
                index[axis], shape[axis] = slabs_before[at] + slab, widths[at][slab]
                finish = Deferred(self.folding.finish, tuple(shape))
                self.graph.output(call.result_index(index), finish, last)
        chunks[axis] = cut_up(chunks[axis], self.width)
        return self.graph.array(call.result_chunks(chunks), call.meta)

    def _tree(self, column: list[Index]) -> Any:
        leaves = [
            self.graph.add("fold", index, self.fold, slice(None), None, self._block(index, 0))
            for index in column
        ]
        return self.graph.tree("merge", column[0], Deferred(self.folding.merge), leaves, _FAN_IN)

    def _chain(self, column: list[Index], slabs: list[slice]) -> list[Any]:
        history: list[list[Any]] = [[None] * len(slabs)]
        gate = None
        for done, start in enumerate(range(0, len(column), self.batch)):
            first = column[start]
            if self.staged and done > self.stage and done % self.stage == 0:
                gate = self.graph.barrier("wait", first, history[done - self.stage])
            blocks = [self._block(index, 1, gate) for index in column[start : start + self.batch]]
            folds = (
                self.graph.add("fold", (*first, n), self.fold, slab, history[-1][n], *blocks)
                for n, slab in enumerate(slabs)
            )
            history.append(list(folds))
        return history[-1]

    def _block(self, index: Index, number: int, after: Any = None) -> Any:
        return List(*self.call.blocks(self.source, index, number, after))
