"""Groups in Dask arrays. The strategy follows from chunks and ids; docs/groups.md lists them."""

from dataclasses import replace
from functools import partial
from itertools import accumulate, product
from math import isnan
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from xops._backends.dask.align import align
from xops._backends.dask.blocks import pack_masked
from xops._backends.dask.graphs import Graph, Index, building
from xops._backends.dask.settings import scaled
from xops._backends.device import Array, DeviceContext
from xops._backends.execution import Deferred
from xops._primitives.groups.dask.long_lanes import reduce_long_lanes
from xops._primitives.groups.dask.neighbors import reduce_neighbors
from xops._primitives.groups.portable import pool
from xops._primitives.groups.reduction import (
    Grouping,
    check_ids,
    fit_window,
    reduce_groups,
    survey_ids,
)
from xops._primitives.lanes.chunked import Blocks, ChunkedLanes, load_blocks
from xops._primitives.lanes.portable import LaneFunction, map_lanes
from xops._primitives.select.reduction import Reduction, prepare

# The most of one lane that a task takes whole. It holds that several times over, with its ids.
_LANE_BYTES = 32 * 2**20


@reduce_groups.register("dask")
@building()
def reduce_groups_dask(
    ctx: DeviceContext,
    reduction: Reduction,
    grouping: Grouping,
    x: Array,
    where: Array | None,
    weights: Array | None,
    by: Array,
) -> Array:
    groups, may_be_outside = survey_ids(grouping, by)
    arrays = {"x": x, "where": where, "weights": weights, "by": by}
    checked, grouping = grouping.checked, replace(grouping, groups=groups, checked=False)
    function = LaneFunction(
        apply=partial(_reduce, reduction, grouping),
        axes=reduction.axes,
        lengths=grouping.lengths(reduction),
        dtype=reduction.dtype,
        leading_shape=reduction.leading_shape,
    )
    chunked = ChunkedLanes(function, align(arrays))
    if may_be_outside and checked:
        arrays["x"] = _with_checked_ids(chunked, reduction, grouping)
        chunked = replace(chunked, arguments={**chunked.arguments, "x": arrays["x"]})
    if chunked.blocks_per_column == 1 or not (chunked.results_per_lane and chunked.column_bytes):
        return map_lanes(ctx, function, arrays)
    if (result := reduce_neighbors(chunked, reduction, grouping, by)) is not None:
        return result
    is_unknown = isnan(chunked.lane_length if grouping.window > 1 else chunked.lanes_per_block)
    if is_unknown:
        return map_lanes(ctx, function, arrays)
    # The graph grows with the window, so it too refuses what the lane of one task would.
    window = fit_window(ctx, grouping.window, min(_LANE_BYTES // x.itemsize, chunked.lane_length))
    if chunked.lane_length * window * x.itemsize <= scaled(_LANE_BYTES):
        return map_lanes(ctx, function, arrays)
    return reduce_long_lanes(_pooled(ctx, chunked, window), reduction, groups)


def _reduce(reduction: Reduction, grouping: Grouping, ctx: DeviceContext, *blocks: Array) -> Array:
    return reduce_groups(ctx, reduction, grouping, *blocks)


def _block(array: Array, index: Index) -> TaskRef:
    return TaskRef((array.name, *index))


def _with_checked_ids(chunked: ChunkedLanes, reduction: Reduction, grouping: Grouping) -> Array:
    """Return `x`, with each block's ids checked while their positions are still known."""
    x, by, chunked = chunked.x, chunked.arguments["by"], chunked.map(pack_masked)
    assert by is not None
    if isnan(x.size):
        grouping = replace(grouping, id_axes=())
    graph = Graph(chunked.arrays, "check", reduction, grouping, chunked.arguments["where"] is None)
    check = Deferred(_check_block, reduction, grouping, x.dtype)
    origins = [
        [0] * len(sizes) if length == 1 else [0, *accumulate(sizes[:-1])]
        for sizes, length in zip(x.chunks, by.shape, strict=True)
    ]
    for index, origin in zip(np.ndindex(x.numblocks), product(*origins), strict=True):
        graph.output(index, check, origin, chunked.blocks(_block, index))
    return graph.array(x.chunks, x._meta)


def _check_block(
    reduction: Reduction, grouping: Grouping, dtype: Any, origin: Index, blocks: Blocks
) -> Array:
    ctx, arrays = load_blocks(dtype, blocks)
    with ctx.current():
        x, where, weights, by = arrays
        groups, may_be_outside = survey_ids(replace(grouping, checked=True), by)
        if may_be_outside:
            check_ids(ctx, reduction, grouping, groups, prepare(ctx, x, where, weights), by, origin)
    return x


def _pooled(ctx: DeviceContext, chunked: ChunkedLanes, window: int) -> ChunkedLanes:
    """Return the lanes with each member's window written out."""
    if window == 1:
        return chunked
    (axis,) = chunked.axes
    *arrays, by = chunked.broadcast_along(axis).arguments.values()
    by, *arrays = pool(ctx.xp, window, axis, by, *arrays)
    return replace(
        chunked, arguments=align(dict(zip(chunked.arguments, [*arrays, by], strict=True)))
    )
