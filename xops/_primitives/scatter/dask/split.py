"""A split on Dask: each block is split once, and every output takes its part."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from math import nan
from typing import Any

import dask.array.core as da
import numpy as np
from dask.task_spec import Task, TaskRef

from xops._backends.dask.align import batch_blocks
from xops._backends.dask.blocks import make_meta
from xops._backends.dask.graphs import Graph, building
from xops._backends.dask.rechunk import Chunks
from xops._backends.dask.settings import task_bytes
from xops._backends.device import Array, DeviceContext, common_context, has_values
from xops._backends.execution import Deferred
from xops._primitives.scatter.checks import Limit
from xops._primitives.scatter.dask.pairs import (
    Location,
    Pair,
    align_pair,
    check_pairs,
    chunks_of,
    concatenate_rows,
    snapshot,
)
from xops._primitives.scatter.portable import native, split_rows

_Origin = tuple[int, int]
"""Where a block of an output comes from: the number of a task, and of the split within it."""


@split_rows.register("dask")
@building()
def split_rows_dask(ctx: DeviceContext, data: Array, ids: Array, limit: Limit) -> list[Array]:
    """Build the outputs. Ids that are at hand give known sizes, and outputs skip empty blocks."""
    if has_values(ids):
        ids, _ = snapshot(ids, limit)
    columns = chunks_of(data)[ids.ndim :]
    pair = align_pair(ids, data, columns, limit.name)
    batches = batch_blocks(pair.nbytes())
    splits = _split_blocks(pair, batches, limit)
    meta = make_meta(pair.lazy, splits.ndim, native(data.dtype))
    make_output = partial(_make_output, splits, meta, columns)
    batched = [pair.segments[batch] for batch in batches]
    if not has_values(pair.index):  # a block for each segment, so that equal ids give equal chunks
        origins = [(n, at) for n, segments in enumerate(batched) for at in range(len(segments))]
        return [make_output(k, origins, (nan,) * len(origins)) for k in range(limit.stop)]

    counts = []
    for segments in batched:
        flat = np.concatenate([segment.index for segment in segments], axis=None, dtype=np.intp)
        counts.append(np.bincount(flat, minlength=limit.stop).tolist())
    outputs = []
    for k, sizes in enumerate(zip(*counts, strict=True)):
        feeding = [n for n, size in enumerate(sizes) if size] or [0]
        outputs.append(make_output(k, [(n, 0) for n in feeding], tuple(sizes[n] for n in feeding)))
    return outputs


def _split_blocks(pair: Pair, batches: list[slice], limit: Limit) -> da.Array:
    """Return an array whose blocks are lists of splits, each a list with a part for every id."""
    graph = Graph(pair.lazy, pair.index, limit.stop, task_bytes())
    at_hand, columns = has_values(pair.index), pair.data.numblocks[pair.index.ndim :]
    split = Deferred(_split_together if at_hand else _split_each, limit)
    for number, batch in enumerate(batches):
        locations = [segment.location for segment in pair.segments[batch]]
        ids = [
            segment.index if at_hand else TaskRef((pair.index.name, *segment.location.block))
            for segment in pair.segments[batch]
        ]
        for column in np.ndindex(columns):
            data = [TaskRef((pair.data.name, *location.block, *column)) for location in locations]
            graph.output((number, *column), split, locations, *ids, *data)
    chunks = tuple((nan,) * count for count in (len(batches), *columns))
    return graph.array(chunks, np.empty(0, object))


def _split_each(limit: Limit, locations: Sequence[Location], *blocks: Array) -> list[Any]:
    """Check and split each segment by itself."""
    splits = []
    for location, (ids, data) in zip(locations, check_pairs(locations, blocks), strict=True):
        location.check_index(ids, limit)
        with (ctx := common_context([ids, data])).current():
            splits.append(split_rows(ctx, ctx.to_device(data), ids, limit))
    return splits


def _split_together(limit: Limit, locations: Sequence[Location], *blocks: Array) -> list[Any]:
    """Split some segments as one, by ids that were checked at the call."""
    ids, data = zip(*check_pairs(locations, blocks), strict=True)
    with (ctx := common_context(data)).current():
        rows, flat = concatenate_rows(ctx, data, ids), concatenate_rows(ctx, ids, ids)
        return [split_rows(ctx, rows, flat, limit)]


def _make_output(
    splits: da.Array, meta: Array, columns: Chunks, k: int, origins: list[_Origin], sizes: Any
) -> da.Array:
    """Return output `k`. Its tasks are made only if it is used, as there may be thousands."""
    graph = Graph([splits], k)
    graph.later.append(partial(_take_tasks, graph.name, splits, k, origins))
    return graph.array((sizes, *columns), meta)


def _take_tasks(name: str, splits: da.Array, k: int, origins: list[_Origin]) -> dict[Any, Task]:
    tasks = {}
    for column in product(*map(range, splits.numblocks[1:])):
        for block, (number, at) in enumerate(origins):
            key = name, block, *column
            tasks[key] = Task(key, _take, TaskRef((splits.name, number, *column)), at, k)
    return tasks


def _take(splits: list[list[Array]], at: int, k: int) -> Array:
    """Return one part, copied if it would keep a much larger buffer in memory."""
    part = splits[at][k]
    return part if part.base is None or part.base.nbytes < 2 * part.nbytes else part.copy()
