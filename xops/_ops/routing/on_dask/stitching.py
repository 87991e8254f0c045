"""`dynamic_stitch` on Dask: an exchange between the data's runs and the result's blocks."""

from collections.abc import Sequence
from math import ceil, isnan, nan, prod
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from xops._backends.dask.carriers import Sender
from xops._backends.dask.exchange import Exchange
from xops._backends.dask.graphs import Index, building
from xops._backends.dask.reread import Source
from xops._backends.places import HOST, Array, Place, has_values
from xops._backends.running import Deferred
from xops._core.fill import fill_array
from xops._ops.routing import checks
from xops._ops.routing.on_dask import blocks, layout
from xops._ops.routing.on_dask.runs import Labels, Pair, Run, line_up, meta_of
from xops._ops.routing.stitch import StitchPlan, plan_stitch, result_dtype
from xops.spec import ArraySpec


@building()
def stitch(
    place: Place, plan: StitchPlan, result: ArraySpec, indices: list[Array], data: list[Array]
) -> Array:
    dtype = fill_array(HOST, plan.fill, result_dtype(HOST, plan, result, data)).dtype
    cuts = layout.columns_of(plan, data)
    pairs = [
        line_up((f"indices[{m}]", f"data[{m}]"), *part)
        for m, part in enumerate(zip(indices, data, cuts, strict=True))
    ]
    columns = tuple(
        cut if size is None or len(cut) > 1 else (size,)
        for cut, size in zip(cuts[0], plan.row, strict=True)
    )
    width = layout.column_bytes(columns, dtype.itemsize)
    natural = layout.natural_blocks(pairs, width)
    known = plan.size is not None or all(map(has_values, indices))
    limit = layout.limit_of(plan, layout.MOST_BLOCKS if known else ceil(natural), width)
    named = [
        checks.check(f"indices[{m}]", part, limit)
        for m, part in enumerate(indices)
        if has_values(part)
    ]

    graph = _Stitch(plan, pairs, limit, width, groups=prod(map(len, columns)))
    if known:
        length = max(named) if plan.size is None else plan.size
        chunks = graph.lay_out(layout.known_layout(length, natural, width))
    else:
        chunks = graph.survey(ceil(natural))
    meta = meta_of(graph.sources, result.ndim, dtype)
    receive = Deferred(blocks.receive, meta, plan.fill)
    for group, column in enumerate(np.ndindex(*map(len, columns))):
        row = graph.row(column)
        inboxes = graph.connect(group, graph.senders(column, len(chunks)), len(chunks))
        for block, inbox in enumerate(inboxes):
            graph.output((block, *column), receive, graph.layout, block, row, inbox)
    return graph.array((chunks, *columns), meta)


class _Stitch(Exchange):
    """The tasks on the way to the result's blocks. `lay_out` or `survey` comes first."""

    def __init__(
        self, plan: StitchPlan, pairs: Sequence[Pair], limit: checks.Limit, width: int, groups: int
    ) -> None:
        arrays = [array for pair in pairs for array in (pair.control, pair.data)]
        at_hand = [pair.runs[0].control is not None for pair in pairs]
        super().__init__(arrays, plan.size, plan.fill, at_hand, groups=groups)
        self.pairs, self.index_limit, self.width = pairs, limit, width
        self.runs = [(pair, run) for pair in pairs for run in pair.runs]
        self.layout: Any = None
        self.source: Source | None = None
        self.named: dict[int, TaskRef] = {}

    def lay_out(self, known: layout.Layout) -> tuple[float, ...]:
        """Use blocks that are known at the call; give their sizes."""
        self.layout = known
        return tuple(map(known.rows, range(max(-(-known.length // known.step), 1))))

    def survey(self, count: int) -> tuple[float, ...]:
        """Use `count` blocks, whose sizes come from a first read of the indices."""
        self.source, check = Source(self, self.sources), Deferred(Labels.check)
        for n, (pair, run) in enumerate(self.runs):
            indices = self.source.block(pair.control, run.block)
            self.named[n] = self.add("survey", (n,), check, run.labels, indices, self.index_limit)
        self.layout = self.add("length", (), layout.evenly, count, *self.named.values())
        return (nan,) * count

    def senders(self, column: Index, count: int) -> list[Sender]:
        """The tasks that sort each run of one column by the result's `count` blocks."""
        send, found = Deferred(blocks.send, self.index_limit), []
        for n, (pair, run) in enumerate(self.runs):
            indices = self._block(pair.control, run.block)
            data = self._block(pair.data, run.block + column)
            arguments = self.layout, run.labels, self.named.get(n), indices, data
            task = self.add("route", (n, *column), send, *arguments)
            nbytes = run.rows * (self.width + pair.control.itemsize)
            found.append(Sender(task, nbytes, self._reached(run, count)))
        return found

    def row(self, column: Index) -> Any:
        """The shape of a row in one column of blocks; if it is unknown, the first blocks tell."""
        rows = []
        for m, (control, data, _) in enumerate(self.pairs):
            cuts = data.chunks[control.ndim :]
            row: Any = tuple(sizes[at] for sizes, at in zip(cuts, column, strict=True))
            if isnan(sum(row)):
                first = self._block(data, (0,) * control.ndim + column)
                row = self.add("measure", (m, *column), _row_of, first, control.ndim)
            rows.append(row)
        if any(isinstance(row, TaskRef) for row in rows):
            return self.add("row", column, Deferred(_common_row), *rows)
        return rows[0]

    def _block(self, array: Array, index: Index) -> Any:
        if self.source is None:
            return TaskRef((array.name, *index))
        return self.source.block(array, index, 1, after=self.layout)

    def _reached(self, run: Run, count: int) -> Sequence[int]:
        if run.control is None or self.source is not None:
            return range(count)
        if run.rows == 0:
            return ()
        step = self.layout.step
        first, last = int(run.control.min()) // step, int(run.control.max()) // step
        if last - first < 2:
            return range(first, last + 1)
        hits = np.bincount(run.control.astype(np.int64).ravel() // step - first)
        fed = np.flatnonzero(hits) + first
        return range(first, last + 1) if len(fed) == len(hits) else fed.tolist()


def _row_of(block: Array, shared_axes: int) -> tuple[int, ...]:
    return block.shape[shared_axes:]


def _common_row(*rows: tuple[int, ...]) -> Any:
    """The shape that the parts' rows must share: that of a stitch of one row from each."""
    data = [ArraySpec(row, "bool") for row in rows]
    return plan_stitch([ArraySpec((), "int64")] * len(data), data, None, None).row
