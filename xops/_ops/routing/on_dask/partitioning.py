"""`dynamic_partition` on Dask: each block is split once, and every output takes its part."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from math import nan
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from xops._backends.dask.graphs import Graph, building
from xops._backends.dask.settings import task_bytes
from xops._backends.device import HOST, Array, DeviceContext, common_context, has_values
from xops._backends.execution import Deferred
from xops._ops.routing import checks
from xops._ops.routing.on_dask.blocks import Labels, admitted, in_line
from xops._ops.routing.on_dask.runs import Pair, batches, chunks_of, line_up, meta_of, narrowed
from xops._ops.routing.partition import PartitionPlan, partition
from xops._primitives.scatter.portable import count_ids, native, split_rows
from xops.spec import ArraySpec

_Origin = tuple[int, int]
"""Where a block of an output comes from: the number of a task, and of the split within it."""


@partition.register("dask")
@building()
def partition_dask(
    ctx: DeviceContext, plan: PartitionPlan, result: list[ArraySpec], data: Array, partitions: Array
) -> list[Array]:
    if has_values(partitions):
        checks.check("partitions", partitions, plan.limit)
        partitions = narrowed(partitions, plan.count)
    columns = chunks_of(data)[partitions.ndim :]
    pair = line_up(("partitions", "data"), partitions, data, columns)
    spans = batches(pair.sizes())
    splits = _splits(plan, pair, spans)
    output = partial(_output, splits, meta_of(pair.lazy, splits.ndim, native(data.dtype)), columns)
    if not has_values(pair.control):  # a block for each run, so that equal ids give equal chunks
        each = [(n, at) for n, span in enumerate(spans) for at in range(span.stop - span.start)]
        return [output(k, each, (nan,) * len(each)) for k in range(plan.count)]
    ids = ([run.control for run in pair.runs[span]] for span in spans)
    sizes = [count_ids(HOST, np.concatenate(one, axis=None), plan.count) for one in ids]
    outputs = []
    for k, rows in enumerate(zip(*sizes, strict=True)):
        fed = [n for n, size in enumerate(rows) if size] or [0]  # it depends on no others
        outputs.append(output(k, [(n, 0) for n in fed], tuple(rows[n] for n in fed)))
    return outputs


def _splits(plan: PartitionPlan, pair: Pair, spans: list[slice]) -> da.Array:
    """An array whose blocks are lists of splits, each a list with a part for every output."""
    graph = Graph(pair.lazy, pair.control, plan.count, task_bytes())
    at_hand, columns = has_values(pair.control), pair.data.numblocks[pair.control.ndim :]
    split = Deferred(_split_as_one if at_hand else _split_each, plan)
    for number, span in enumerate(spans):
        runs = pair.runs[span]
        labels = [run.labels for run in runs]
        ids = [run.control if at_hand else TaskRef((pair.control.name, *run.block)) for run in runs]
        for column in np.ndindex(columns):
            data = [TaskRef((pair.data.name, *run.block, *column)) for run in runs]
            graph.output((number, *column), split, labels, *ids, *data)
    chunks = tuple((nan,) * count for count in (len(spans), *columns))
    return graph.array(chunks, np.empty(0, object))


def _split_each(plan: PartitionPlan, labels: Sequence[Labels], *blocks: Array) -> list[Any]:
    splits = []
    for one, (ids, data) in zip(labels, admitted(labels, blocks), strict=True):
        one.check(ids, plan.limit)
        with (ctx := common_context([ids, data])).current():
            splits.append(split_rows(ctx, ctx.to_device(data), ctx.to_device(ids), plan.count))
    return splits


def _split_as_one(plan: PartitionPlan, labels: Sequence[Labels], *blocks: Array) -> list[Any]:
    ids, data = zip(*admitted(labels, blocks), strict=True)
    with (ctx := common_context(data)).current():
        return [split_rows(ctx, in_line(ctx, data, ids), in_line(ctx, ids, ids), plan.count)]


def _output(
    splits: da.Array, meta: Array, columns: Any, k: int, origins: list[_Origin], rows: Any
) -> da.Array:
    graph = Graph([splits], k)
    graph.later.append(partial(_takes, graph.name, splits, k, origins))
    return graph.array((rows, *columns), meta)


def _takes(name: str, splits: da.Array, k: int, origins: list[_Origin]) -> dict[Any, Task]:
    tasks = {}
    for column in product(*map(range, splits.numblocks[1:])):
        for block, (number, at) in enumerate(origins):
            key = name, block, *column
            tasks[key] = Task(key, _take, TaskRef((splits.name, number, *column)), at, k)
    return tasks


def _take(splits: list[list[Array]], at: int, k: int) -> Array:
    """Parts may share a buffer, all of which a single one would keep in memory."""
    part = splits[at][k]
    return part if part.base is None or part.base.nbytes < 2 * part.nbytes else part.copy()
