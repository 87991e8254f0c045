"""`dynamic_partition` on Dask: each block is split once, and every output takes its part."""

from math import nan
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import TaskRef

from xops._backends.dask.graphs import Graph, building
from xops._backends.places import HOST, Array, Place, common_place, has_values
from xops._backends.running import Deferred
from xops._ops.routing import checks
from xops._ops.routing.on_dask.runs import Labels, Pair, chunks_of, line_up, meta_of
from xops._ops.routing.partition import PartitionPlan
from xops._ops.routing.rows import count_ids, native, split_rows
from xops.spec import ArraySpec


@building()
def partition(
    place: Place, plan: PartitionPlan, result: list[ArraySpec], data: Array, partitions: Array
) -> list[Array]:
    if has_values(partitions):
        checks.check("partitions", partitions, plan.limit)
        partitions = partitions.astype(np.min_scalar_type(plan.count))  # they go into the graph
    columns = chunks_of(data)[partitions.ndim :]
    pair = line_up(("partitions", "data"), partitions, data, columns)
    splits = _splits(plan, pair)
    meta = meta_of([pair.data, pair.control], splits.ndim, native(data.dtype))
    if pair.runs[0].control is None:
        unknown = (nan,) * len(pair.runs)
        return [_output(splits, k, (unknown, *columns), meta) for k in range(plan.count)]
    sizes = np.array([count_ids(HOST, run.control, plan.count) for run in pair.runs]).T
    return [
        _without_empty_blocks(_output(splits, k, (tuple(rows.tolist()), *columns), meta))
        for k, rows in enumerate(sizes)
    ]


def _splits(plan: PartitionPlan, pair: Pair) -> da.Array:
    """An array whose blocks are lists, with the part of one block for each output."""
    graph = Graph([pair.control, pair.data], plan.count)
    split, columns = Deferred(_split, plan), pair.data.numblocks[pair.control.ndim :]
    for number, run in enumerate(pair.runs):
        ids = TaskRef((pair.control.name, *run.block))
        for column in np.ndindex(columns):
            block = TaskRef((pair.data.name, *run.block, *column))
            graph.output((number, *column), split, run.labels, ids, block)
    chunks = tuple((nan,) * count for count in (len(pair.runs), *columns))
    return graph.array(chunks, np.empty(0, object))


def _split(plan: PartitionPlan, labels: Labels, ids: Array, data: Array) -> list[Array] | None:
    ids, data = labels.admit(ids, data)
    labels.check(ids, plan.limit)
    place = common_place([ids, data])
    with place.current():
        return split_rows(place, place.put(data), place.put(ids), plan.count)


def _output(splits: da.Array, k: int, chunks: Any, meta: Array) -> da.Array:
    name = f"dynamic_partition-take-{tokenize(splits.name, k)}"
    return da.map_blocks(_take, splits, k, name=name, chunks=chunks, meta=meta)


def _take(parts: list[Array], k: int) -> Array:
    """Parts may share a buffer, all of which a single one would keep in memory."""
    return parts[k] if parts[k].base is None else parts[k].copy()


def _without_empty_blocks(output: da.Array) -> da.Array:
    """So that an output depends only on the blocks that feed it."""
    fed = np.flatnonzero(output.chunks[0]).tolist()
    return output if len(fed) == output.numblocks[0] else output.blocks[fed or [0]]
