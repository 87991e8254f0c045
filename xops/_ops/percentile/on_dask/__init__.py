"""Percentiles of Dask arrays. The plan follows from shape and chunks; docs/dask.md draws each."""

from math import isnan

from xops._backends.dask.graphs import building
from xops._backends.dask.rechunk import rechunk
from xops._backends.dask.reread import is_held
from xops._backends.dask.settings import holding_limit
from xops._backends.places import Array, Place
from xops._ops.percentile.on_dask import passes, tails, whole_lanes
from xops._ops.percentile.on_dask.blocks import Call
from xops._ops.percentile.plan import Plan
from xops.spec import ArraySpec

# Blocks that share lanes are simply joined if they come to no more than this many bytes.
JOINED_BYTES = 32 * 2**20
# The most bytes of one lane, or of results, that a task should hold.
_LARGE_BYTES = 128 * 2**20
# Lanes are searched one by one, where they lie, if a block has only a few; or several, each with
# enough bytes to repay a search of its own. More are cheaper to move, unless they are large.
FEW_LANES = 4
_SEVERAL_LANES = 32
_LONG_STRETCH_BYTES = 2**17


@building()
def run(
    place: Place,
    plan: Plan,
    result: ArraySpec,
    x: Array,
    where: Array | None,
    weights: Array | None,
) -> Array:
    call = Call.aligned(plan, x, where, weights)
    if not call.crosses_blocks:
        return whole_lanes.per_block(call)
    lanes, column = call.lanes_per_block, call.column_bytes
    if not plan.quantiles.q or isnan(lanes) or column <= JOINED_BYTES:
        return whole_lanes.joined(call)
    merged = call.rechunked(call.merged(plan.axes, call.block_bytes))
    few = max(FEW_LANES, min(_SEVERAL_LANES, merged.block_bytes / _LONG_STRETCH_BYTES))
    if lanes <= few or column / lanes > _LARGE_BYTES:
        # What passes would hold anyway is searched several times faster in one piece.
        held = is_held(call.arrays) and column <= holding_limit()
        return whole_lanes.joined(call) if held else passes.searched(merged)
    ends = tails.ends_to_keep(merged)
    found = whole_lanes.transposed(merged) if ends is None else tails.folded(merged, ends)
    # These cut the lanes finer than x does, so that `x - found` would have to cut up all of x.
    if len(plan.quantiles.q) * lanes * found.itemsize > max(call.block_bytes, _LARGE_BYTES):
        return found
    return rechunk(found, call.result_chunks(call.x.chunks))
