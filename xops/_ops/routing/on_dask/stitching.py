"""`dynamic_stitch` on Dask: an exchange between the data's runs and the result's blocks."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import ceil, isnan, nan, prod
from typing import Any

import numpy as np
from dask.task_spec import List, TaskRef

from xops._backends.dask.graphs import Index, building
from xops._backends.dask.recompute import Source, estimate_nbytes
from xops._backends.dask.settings import task_bytes
from xops._backends.dask.shuffle import Shuffle
from xops._backends.dask.shuffle_methods import Sender
from xops._backends.device import HOST, Array, DeviceContext, has_values
from xops._backends.execution import Deferred
from xops._core.fill import fill_array
from xops._ops.routing import checks
from xops._ops.routing.on_dask import layout, moving
from xops._ops.routing.on_dask.runs import (
    INDEX_BYTES,
    Pair,
    Run,
    batches,
    line_up,
    meta_of,
    narrowed,
)
from xops._ops.routing.stitch import StitchPlan, plan_stitch, result_dtype, stitch
from xops.spec import ArraySpec


@stitch.register("dask")
@building()
def stitch_dask(
    ctx: DeviceContext, plan: StitchPlan, result: ArraySpec, indices: list[Array], data: list[Array]
) -> Array:
    dtype = fill_array(HOST, plan.fill, result_dtype(HOST, plan, result, data)).dtype
    cuts = layout.columns_of(plan, data)
    columns = tuple(
        cut if size is None or len(cut) > 1 else (size,)
        for cut, size in zip(cuts[0], plan.row, strict=True)
    )
    width = layout.column_bytes(columns, dtype.itemsize)
    known = plan.size is not None or all(map(has_values, indices))
    limit = layout.limit_of(plan, layout.MOST_BLOCKS, width)
    named, pairs = [], []
    for m, (index, part, cut) in enumerate(zip(indices, data, cuts, strict=True)):
        if has_values(index):
            named.append(checks.check(f"indices[{m}]", index, limit))
            index = narrowed(index, named[-1])
        pairs.append(line_up((f"indices[{m}]", f"data[{m}]"), index, part, cut))
    natural = layout.natural_blocks(pairs, width)
    if not known:
        limit = layout.limit_of(plan, ceil(natural), width)

    graph = _Stitch(plan, pairs, limit, width, groups=prod(map(len, columns)))
    if known:
        length = max(named) if plan.size is None else plan.size
        chunks = graph.lay_out(layout.known_layout(length, natural, width))
    else:
        chunks = graph.survey(ceil(natural))
    meta = meta_of(graph.sources, result.ndim, dtype)
    receive = Deferred(moving.receive, meta, plan.fill)
    for group, column in enumerate(np.ndindex(*map(len, columns))):
        row = graph.row(column)
        inboxes = graph.connect(group, graph.senders(column, len(chunks)), len(chunks))
        for block, inbox in enumerate(inboxes):
            graph.output((block, *column), receive, graph.layout, block, row, inbox)
    return graph.array((chunks, *columns), meta)


class _Stitch(Shuffle):
    """The tasks on the way to the result's blocks. `lay_out` or `survey` comes first."""

    def __init__(
        self, plan: StitchPlan, pairs: Sequence[Pair], limit: checks.Limit, width: int, groups: int
    ) -> None:
        arrays = [array for pair in pairs for array in pair.lazy]
        controls = [pair.control for pair in pairs]
        super().__init__(arrays, controls, plan.size, plan.fill, task_bytes(), groups=groups)
        self.pairs, self.index_limit = pairs, limit
        self.row_bytes = width + INDEX_BYTES
        self.batches = list(_batches(pairs))
        self.source = Source(self, arrays)
        # Within the limit the data may be held anyway. Beyond it, other uses must not hold it.
        self.apart = sum(map(estimate_nbytes, arrays)) > self.limit
        self.layout: Any = None
        self.named: dict[int, TaskRef] = {}

    def lay_out(self, known: layout.Layout) -> tuple[float, ...]:
        """Use blocks that are known at the call; give their sizes."""
        self.layout = known
        return tuple(map(known.rows, range(max(-(-known.length // known.step), 1))))

    def survey(self, count: int) -> tuple[float, ...]:
        """Use `count` blocks, whose sizes come from a first read of the indices."""
        survey = Deferred(moving.survey, self.index_limit)
        for n, batch in enumerate(self.batches):
            labels = [run.labels for _, run in batch]
            indices = [
                self.source.block(pair.control, run.block) if run.control is None else run.control
                for pair, run in batch
            ]
            self.named[n] = self.add("survey", (n,), survey, labels, *indices)
        self.layout = self.add("length", (), layout.evenly, count, *self.named.values())
        return (nan,) * count

    def senders(self, column: Index, count: int) -> list[Sender]:
        """The tasks that sort the rows of one column by the result's `count` blocks."""
        send, found = Deferred(moving.send, self.index_limit), []
        for n, batch in enumerate(self.batches):
            dtype, runs = batch[0][0].data.dtype, [run for _, run in batch]
            indices, data = zip(*(self._blocks(*one, column) for one in batch), strict=True)
            arguments = dtype, [run.labels for run in runs], self.layout, self.named.get(n)
            task = self.add("route", (n, *column), send, *arguments, *indices, *data)
            nbytes = sum(run.rows for run in runs) * self.row_bytes
            found.append(Sender(task, nbytes, self._reached(runs, count)))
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

    def _blocks(self, pair: Pair, run: Run, column: Index) -> tuple[Any, Any]:
        """A run's indices, and its data, which would pile up if it were read before them."""
        if run.control is not None:
            return run.control, self._block(pair.data, run.block + column)
        indices = self._block(pair.control, run.block)
        return indices, self._block(pair.data, run.block + column, indices)

    def _block(self, array: Array, index: Index, *after: Any) -> Any:
        if self.named:
            after += (self.layout,)
        elif not self.apart:
            return TaskRef((array.name, *index))
        return self.source.block(array, index, 1, List(*after) if after else None)

    def _reached(self, runs: list[Run], count: int) -> Sequence[int]:
        if count == 1 or self.named or any(run.control is None for run in runs):
            return range(count)
        fed = np.zeros(count, bool)
        for run in runs:
            fed[np.floor_divide(run.control, self.layout.step, dtype=np.intp)] = True
        return range(count) if fed.all() else np.flatnonzero(fed).tolist()


def _batches(pairs: Sequence[Pair]) -> Iterator[list[tuple[Pair, Run]]]:
    """The runs of each sender. They have one dtype, as only `scatter_rows` promotes exactly."""
    for _, group in groupby(pairs, lambda pair: pair.data.dtype):
        alike = list(group)
        runs = [(pair, run) for pair in alike for run in pair.runs]
        yield from (runs[span] for span in batches([n for pair in alike for n in pair.sizes()]))


def _row_of(block: Array, shared_axes: int) -> tuple[int, ...]:
    return block.shape[shared_axes:]


def _common_row(*rows: tuple[int, ...]) -> Any:
    """The shape that the parts' rows must share: that of a stitch of one row from each."""
    data = [ArraySpec(row, "bool") for row in rows]
    return plan_stitch([ArraySpec((), "int64")] * len(data), data, None, None).row
