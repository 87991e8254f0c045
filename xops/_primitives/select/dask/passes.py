"""The plan for a few long lanes: go over the blocks where they lie, once or twice."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from xops._backends.dask.checksum import check_unchanged
from xops._backends.dask.graphs import Graph
from xops._backends.dask.recompute import Source
from xops._backends.device import HOST, Array, DeviceContext, context_of
from xops._backends.execution import Deferred
from xops._backends.tiling import split_range
from xops._primitives.select.dask.call import Call, Sizes, located
from xops._primitives.select.dask.radix import ByDigits
from xops._primitives.select.dask.segments import Census, Search, stretch_of
from xops._primitives.select.dask.sketch import ByBrackets
from xops._primitives.select.portable import Selected, as_lanes
from xops._primitives.select.reduction import Reduction, prepare

# Each stretch makes a device wait for the host a few times, so there they are longer.
_LONGER_ON_DEVICE = 32
_FAN_IN = 4

_Lane = tuple[Census, Any]
"""A census, with the search's part or clue; or with `_NOTHING` if no value counts."""
_NOTHING = False


class _Finding(NamedTuple):
    """What a pass has found, or concluded, in the blocks of one column."""

    lanes: list[_Lane]
    masked: bool
    like: Array
    """An empty array on the blocks' device."""


def searched(call: Call) -> Array:
    """Narrow down each column's ranks pass by pass, reading its blocks anew for each."""
    dtype = call.x.dtype.newbyteorder("=")
    work = _Pass(call.reduction, dtype, _search_for(call, dtype))
    graph = Graph(call.arrays, work, call.where is None)
    source = Source(graph, call.arrays)
    look, merge, conclude = Deferred(work.look), Deferred(work.merge), Deferred(work.conclude)
    for column in call.columns():
        clues, first = None, column[0]
        for number, step in enumerate(work.search.steps):
            parts = [
                graph.add(step, index, look, clues, *call.blocks(source, index, number, clues))
                for index in column
            ]
            whole = graph.tree(f"{step}-merge", first, merge, parts, _FAN_IN)
            clues = graph.add(f"{step}-settle", first, conclude, clues, whole)
        graph.output(call.result_index(first), Deferred(work.finish, call.shape_of(first)), clues)
    return graph.array(call.result_chunks(call.x.chunks), call.meta)


def _search_for(call: Call, dtype: np.dtype[Any]) -> Search:
    ranks, lanes, weighted = call.reduction.ranks, call.lanes_per_block, call.weights is not None
    if not weighted and (by_digits := ByDigits.fitting(ranks, dtype, lanes)):
        return by_digits
    # The second pass keeps a few times length / size values for each q. This balances the two.
    length = int(call.column_bytes) // (lanes * dtype.itemsize)
    size = isqrt(length * call.results_per_lane) // 2 + 1
    return ByBrackets(ranks, call.reduction.fractions, dtype, weighted, size)


@dataclass(frozen=True)
class _Pass:
    """The tasks of a pass. They take `search` through the lanes, and keep the census."""

    reduction: Reduction
    dtype: np.dtype[Any]
    search: Search

    def look(self, clues: _Finding | None, *blocks: Array) -> _Finding:
        ctx, arrays = located(self.dtype, *blocks)
        with ctx.current():
            block = prepare(ctx, *arrays)
            given = block.x.astype(self.dtype, copy=False), block.where, block.weights
            axes = self.reduction.axes
            rows: list[Array] = [one if one is None else as_lanes(ctx, one, axes) for one in given]
            lanes = [
                self._look(ctx, _taken(rows, n), None if clues is None else clues.lanes[n][1])
                for n in range(len(rows[0]))
            ]
            return _Finding(lanes, block.masked, ctx.xp.empty(0, dtype=self.dtype))

    def merge(self, *findings: _Finding) -> _Finding:
        like = findings[0].like
        with (ctx := context_of(like)).current():
            each = zip(*(finding.lanes for finding in findings), strict=True)
            lanes = [self._merge(ctx, stretches) for stretches in each]
        return _Finding(lanes, any(finding.masked for finding in findings), like)

    def conclude(self, clues: _Finding | None, whole: _Finding) -> _Finding:
        lanes = []
        with (ctx := context_of(whole.like)).current():
            for lane, (census, part) in enumerate(whole.lanes):
                before, clue = (census, None) if clues is None else clues.lanes[lane]
                check_unchanged(before, census)
                clue = self.search.conclude(ctx, part, census, clue) if census.counted else _NOTHING
                lanes.append((census, clue))
        return whole._replace(lanes=lanes)

    def finish(self, shape: Sizes, last: _Finding) -> Array:
        with (ctx := context_of(last.like)).current():
            nothing = ctx.xp.zeros(self.reduction.ranks(np.array([1])).size, dtype=self.dtype)
            values = [nothing if found is _NOTHING else found for _, found in last.lanes]
            count = ctx.to_device(np.array([census.counted for census, _ in last.lanes]))
            has_nan = ctx.to_device(np.array([census.has_nan for census, _ in last.lanes]))
            found = Selected(ctx.xp.stack(values, axis=1), count, has_nan)
            return self.reduction.result(
                ctx, found, last.masked, self.reduction.result_shape(shape)
            )[()]

    def _look(self, ctx: DeviceContext, lane: list[Array], clue: Any) -> _Lane:
        longest = self.search.stretch * (1 if ctx is HOST else _LONGER_ON_DEVICE)
        found = []
        for span in split_range(lane[0].size, longest):
            stretch = stretch_of(ctx, self.reduction, *_taken(lane, span))
            tells = stretch.values.size and clue is not _NOTHING
            part = self.search.look(ctx, stretch, clue) if tells else _NOTHING
            found.append((stretch.census, part))
        return self._merge(ctx, found)

    def _merge(self, ctx: DeviceContext, found: Sequence[_Lane]) -> _Lane:
        census = reduce(Census.join, (census for census, _ in found), Census())
        parts = [part for _, part in found if part is not _NOTHING] or [_NOTHING]
        return census, parts[0] if len(parts) == 1 else self.search.merge(ctx, parts)


def _taken(arrays: list[Array], key: int | slice) -> list[Array]:
    return [one if one is None else one[key] for one in arrays]
