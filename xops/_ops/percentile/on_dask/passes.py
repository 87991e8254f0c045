"""The plan for a few long lanes: go over the blocks where they lie, once or twice."""

from dataclasses import dataclass
from functools import reduce
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from xops._backends.cpu.threads import spans
from xops._backends.dask.graphs import Graph
from xops._backends.dask.reread import Source, refuse_change
from xops._backends.places import HOST, Array, Place, place_of
from xops._backends.running import Deferred
from xops._ops.percentile.finishing import finish
from xops._ops.percentile.on_dask.blocks import Call, Sizes, located, result_shape
from xops._ops.percentile.on_dask.brackets import ByBrackets
from xops._ops.percentile.on_dask.digits import ByDigits
from xops._ops.percentile.on_dask.lane import Census, Search, stretch_of
from xops._ops.percentile.plan import Plan
from xops._ops.percentile.selection import Selected, as_lanes
from xops._ops.percentile.steps import prepare

# Counting digits is faster than sorting, but each task makes a table of up to this many counts.
MOST_CELLS = 2**21
# Each stretch makes a device wait for the host a few times, so there they are longer.
_LONGER_ON_DEVICE = 32
_FAN_IN = 4


class _Finding(NamedTuple):
    """What a pass has found, or concluded, in the blocks of one column."""

    lanes: list[tuple[Census, Any]]
    """With each census the search's part or clue, or None if no value counts."""
    masked: bool
    like: Array
    """An empty array on the blocks' device."""


def searched(call: Call) -> Array:
    """Narrow down each column's ranks pass by pass, reading its blocks anew for each."""
    dtype = call.x.dtype.newbyteorder("=")
    work = _Pass(call.plan, dtype, _search_for(call, dtype))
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
    quantiles, lanes, weighted = call.plan.quantiles, call.lanes_per_block, call.weights is not None
    if dtype.itemsize <= 4 and not weighted:
        by_digits = ByDigits(quantiles, dtype)
        if lanes * by_digits.cells <= MOST_CELLS:
            return by_digits
    # The second pass keeps a few times length / size values for each q. This balances the two.
    length = int(call.column_bytes) // (lanes * dtype.itemsize)
    size = isqrt(length * len(quantiles.q)) // 2 + 1
    return ByBrackets(quantiles, dtype, weighted, size)


@dataclass(frozen=True)
class _Pass:
    """The tasks of a pass. They take `search` through the lanes, and keep the census."""

    plan: Plan
    dtype: np.dtype[Any]
    search: Search

    def look(self, clues: _Finding | None, *blocks: Array) -> _Finding:
        place, arrays = located(*blocks)
        with place.current():
            block = prepare(place, *arrays)
            given = block.x.astype(self.dtype, copy=False), block.where, block.weights
            rows: list[Array] = [
                one if one is None else as_lanes(place, one, self.plan.axes) for one in given
            ]
            lanes = [
                self._look(place, [one if one is None else one[lane] for one in rows], clues, lane)
                for lane in range(rows[0].shape[0])
            ]
            return _Finding(lanes, block.masked, place.xp.empty(0, dtype=self.dtype))

    def merge(self, *findings: _Finding) -> _Finding:
        like = findings[0].like
        with (place := place_of(like)).current():
            each = zip(*(finding.lanes for finding in findings), strict=True)
            lanes = [self._merge(place, stretches) for stretches in each]
        return _Finding(lanes, any(finding.masked for finding in findings), like)

    def conclude(self, clues: _Finding | None, whole: _Finding) -> _Finding:
        lanes = []
        with (place := place_of(whole.like)).current():
            for lane, (census, part) in enumerate(whole.lanes):
                before, clue = (census, None) if clues is None else clues.lanes[lane]
                refuse_change(before, census)
                found = self.search.conclude(place, part, census, clue) if census.counted else None
                lanes.append((census, found))
        return whole._replace(lanes=lanes)

    def finish(self, shape: Sizes, last: _Finding) -> Array:
        with (place := place_of(last.like)).current():
            nothing = place.xp.zeros(self.plan.quantiles(np.array([1])).size, dtype=self.dtype)
            values = [nothing if found is None else found for _, found in last.lanes]
            count = place.put(np.array([census.counted for census, _ in last.lanes]))
            has_nan = place.put(np.array([census.has_nan for census, _ in last.lanes]))
            found = Selected(place.xp.stack(values, axis=1), count, has_nan)
            return finish(place, self.plan, found, result_shape(self.plan, shape), last.masked)[()]

    def _look(
        self, place: Place, vectors: list[Array], clues: _Finding | None, lane: int
    ) -> tuple[Census, Any]:
        clue = None if clues is None else clues.lanes[lane][1]
        wanted = clues is None or clue is not None
        stretches = []
        longest = self.search.stretch * (1 if place is HOST else _LONGER_ON_DEVICE)
        for span in spans(vectors[0].size, longest):
            stretch = stretch_of(place, self.plan, *(v if v is None else v[span] for v in vectors))
            part = (
                self.search.look(place, stretch, clue) if wanted and stretch.values.size else None
            )
            stretches.append((stretch.census, part))
        return self._merge(place, stretches)

    def _merge(self, place: Place, stretches: Any) -> tuple[Census, Any]:
        census = reduce(Census.join, (census for census, _ in stretches), Census())
        parts = [part for _, part in stretches if part is not None]
        return census, self.search.merge(place, parts) if len(parts) > 1 else next(
            iter(parts), None
        )
