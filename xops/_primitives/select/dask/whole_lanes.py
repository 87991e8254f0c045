"""The plans in which each task has whole lanes, and so does just what an eager call does."""

from collections.abc import Callable
from functools import lru_cache
from math import isnan
from operator import attrgetter
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.system import CPU_COUNT

from xops._backends.dask.blockwise import blockwise
from xops._backends.dask.recompute import estimate_nbytes, recompute
from xops._backends.dask.settings import holding_limit
from xops._backends.device import HOST, Array
from xops._backends.execution import Deferred, current_op
from xops._primitives.select.dask.call import Call, Sizes, cut_up, located
from xops._primitives.select.reduction import Reduction, specialize_reduction

# The size of the blocks that a transposition makes, unless those of x are larger. Smaller ones
# need less memory, but every old block sends a piece to every new one.
TRANSPOSED_BYTES = 32 * 2**20
# Smaller pieces cost more to handle than to move. To avoid them the blocks grow, within the limit.
PIECE_BYTES = 2**18

_layout = attrgetter("__class__", "shape", "dtype", "strides", "flags.num")


def joined(call: Call) -> Array:
    """Make one block of each column, or of several small ones."""
    # A result with many q may be larger than its lanes.
    results = call.lanes_per_block * call.results_per_lane * call.meta.itemsize
    across = call.merged(call.kept, max(call.column_bytes, results))
    return per_block(call.rechunked(dict.fromkeys(call.reduction.axes) | across))


def transposed(call: Call) -> Array:
    """Cut each column the other way, into blocks of fewer lanes that are whole."""
    lanes = call.lanes_per_block
    # Each thread holds a new block twice: in pieces, and joined.
    grown = min(PIECE_BYTES * call.column_bytes / call.block_bytes, holding_limit() / CPU_COUNT / 2)
    room = max(1, int(lanes * max(TRANSPOSED_BYTES, call.block_bytes, grown) / call.column_bytes))
    chunks: dict[int, Sizes | None] = dict.fromkeys(call.reduction.axes)
    for axis in call.kept:  # outer axes first, which leaves the pieces contiguous
        if lanes > room and not any(isnan(one.shape[axis]) for one in call.arrays):
            inner = lanes // max(call.x.chunks[axis])
            step = max(1, room // inner)
            chunks[axis], lanes = cut_up(call.x.chunks[axis], step), inner * step
    if estimate_nbytes(call.x) > holding_limit():  # or else all of x is held anyway
        apart = (None if one is None else recompute(one, call.arrays) for one in call.arguments)
        call = Call(call.reduction, *apart)
    return per_block(call.rechunked(chunks))


def per_block(call: Call) -> Array:
    """The result for blocks that hold whole lanes."""
    reduction, rank = call.reduction, call.x.ndim
    axes = tuple(range(rank))
    q_axes = range(rank, rank + len(reduction.leading_shape))
    out = [*q_axes, *(axes if reduction.keepdims else call.kept)]
    settled = reduction, call.x.dtype, call.where is not None
    token = tokenize(settled, [one.name for one in call.arrays])
    return blockwise(
        Deferred(_reduce, token, *settled),
        out,
        *(item for one in call.arrays for item in (one, axes)),
        new_axes=dict(zip(q_axes, reduction.leading_shape, strict=True)),
        adjust_chunks=dict.fromkeys(reduction.axes, 1),
        align_arrays=False,
        meta=call.meta,
        name=f"{current_op()}-{token}",
    )


def _reduce(
    token: str, reduction: Reduction, dtype: np.dtype[Any], has_where: bool, *blocks: Array
) -> Array:
    x, *others = map(_unwrapped, blocks)
    where = others.pop(0) if has_where else None
    ctx, arrays = located(dtype, x, where, others[0] if others else None)
    calls = _staged_calls(token) if ctx is HOST else {}
    key = tuple(_layout(one) for one in arrays if isinstance(one, np.ndarray))
    with ctx.current():
        if key not in calls:
            calls[key] = specialize_reduction(ctx, reduction, *arrays)
        return calls[key](*arrays)[()]


@lru_cache(maxsize=16)
def _staged_calls(token: str) -> dict[Any, Callable[..., Array]]:
    """Those of one result, by their blocks' layouts. They stay in the process that made them."""
    return {}


def _unwrapped(block: Array) -> Array:
    """Dask puts a list around the block for each axis that the result lacks."""
    while isinstance(block, list):
        (block,) = block
    return block
