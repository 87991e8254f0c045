"""Percentiles of Dask arrays. The plan follows from shape and chunks; docs/dask.md draws each."""

from collections.abc import Callable
from functools import partial
from math import isnan

from xops._backends.dask.graphs import building
from xops._backends.dask.rechunk import rechunk
from xops._backends.dask.recompute import estimate_nbytes, is_held, is_in_memory
from xops._backends.dask.settings import holding_limit
from xops._backends.device import Array, DeviceContext
from xops._primitives.select.dask import passes, tails, whole_lanes
from xops._primitives.select.dask.call import Call
from xops._primitives.select.reduction import Reduction, specialize_reduction

# Blocks that share lanes are simply joined if they come to no more than this many bytes.
JOINED_BYTES = 32 * 2**20
# The most bytes of one lane, or of results, that a task should hold.
_LARGE_BYTES = 128 * 2**20
# Lanes are searched one by one, where they lie, if a block has only a few; or, rather than go
# through disk, several with enough bytes each. More are cheaper to move, unless they are large.
FEW_LANES = 4
_SEVERAL_LANES = 32
_LONG_STRETCH_BYTES = 2**17


@specialize_reduction.register("dask")
def specialize_reduction_dask(
    ctx: DeviceContext,
    reduction: Reduction,
    x: Array,
    where: Array | None = None,
    weights: Array | None = None,
) -> Callable[..., Array]:
    return partial(reduce_lazily, reduction)


@building()
def reduce_lazily(
    reduction: Reduction, x: Array, where: Array | None = None, weights: Array | None = None
) -> Array:
    call = Call.aligned(reduction, x, where, weights)
    if not call.crosses_blocks:
        return whole_lanes.per_block(call)
    lanes, column = call.lanes_per_block, call.column_bytes
    if not call.results_per_lane or isnan(lanes) or column <= JOINED_BYTES:
        return whole_lanes.joined(call)
    # Passes and tails save memory. Where there is little to save, moving the data is faster.
    fits = sum(map(estimate_nbytes, call.arrays)) <= holding_limit()
    held = fits and is_held(call.arrays)
    several = 0 if fits else min(_SEVERAL_LANES, call.block_bytes / _LONG_STRETCH_BYTES)
    one_by_one = lanes <= max(FEW_LANES, several) or column / lanes > _LARGE_BYTES
    if one_by_one and held:
        return whole_lanes.joined(call)
    in_memory = held or (fits and is_in_memory(call.x))
    call = call.rechunked(call.merged(reduction.axes, call.block_bytes))
    if one_by_one:
        return passes.searched(call)
    ends = None if in_memory else tails.ends_to_keep(call)
    found = whole_lanes.transposed(call) if ends is None else tails.folded(call, ends)
    # These cut the lanes finer than x does, so that `x - found` would have to cut up all of x.
    if call.results_per_lane * lanes * found.itemsize > max(call.block_bytes, _LARGE_BYTES):
        return found
    return rechunk(found, call.result_chunks(call.x.chunks))
