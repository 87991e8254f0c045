"""The strategies in which each task has whole lanes, and so does just what an eager call does."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import ceil, isnan, nan
from operator import attrgetter
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.system import CPU_COUNT

from xops._backends.dask.align import merge_small_chunks, split_chunks
from xops._backends.dask.blocks import pack_masked
from xops._backends.dask.blockwise import blockwise
from xops._backends.dask.rechunk import Sizes
from xops._backends.dask.recompute import estimate_nbytes, stream
from xops._backends.dask.settings import holding_limit, scaled
from xops._backends.device import HOST, Array
from xops._backends.execution import Deferred, current_op
from xops._primitives.select.dask.chunked import ChunkedReduction, load_blocks
from xops._primitives.select.reduction import Reduction, specialize_reduction

# The size of the blocks that a transposition makes, unless those of x are larger. Smaller ones
# need less memory, but every old block sends a shard to every new one.
_TRANSPOSED_BYTES = 32 * 2**20
# Smaller shards cost more to handle than to move. To avoid them the blocks grow, within the limit.
_SHARD_BYTES = 2**18

_layout = attrgetter("__class__", "shape", "dtype", "strides", "flags.num")


def join(chunked: ChunkedReduction) -> Array:
    """Make one block of each column, or of several small ones, and reduce those."""
    # A result with many q may be larger than its lanes.
    result_bytes = chunked.lanes_per_block * chunked.results_per_lane * chunked.meta.itemsize
    column_bytes = max(chunked.column_bytes, result_bytes)
    kept = merge_small_chunks(chunked.x, chunked.kept_axes, column_bytes)
    return reduce_blocks(chunked.rechunk(dict.fromkeys(chunked.reduction.axes) | kept))


def transpose(chunked: ChunkedReduction) -> Array:
    """Shuffle each column into blocks of fewer lanes that are whole, and reduce those."""
    chunks = dict.fromkeys(chunked.reduction.axes) | _transposed_chunks(chunked)
    source = chunked
    if estimate_nbytes(chunked.x) > holding_limit():  # or else all of x is held anyway
        source = source.map(pack_masked)
        source = source.map(partial(stream, among=source.arrays))
    return chunked.restore_chunks(reduce_blocks(source.rechunk(chunks)))


def _transposed_chunks(chunked: ChunkedReduction) -> dict[int, Sizes]:
    """Return the new sizes along the kept axes."""
    x, lanes = chunked.x, chunked.lanes_per_block
    # Each thread holds a new block twice: in shards, and joined.
    grown = min(scaled(_SHARD_BYTES) * chunked.blocks_per_column, holding_limit() / CPU_COUNT / 2)
    share = max(scaled(_TRANSPOSED_BYTES), chunked.block_bytes, grown) / chunked.column_bytes
    if isnan(lanes):
        axis = next(axis for axis in chunked.kept_axes if isnan(x.shape[axis]))
        return {axis: (nan,) * (x.numblocks[axis] * ceil(1 / share))}
    most_lanes, chunks = max(1, int(lanes * share)), {}
    for axis in chunked.kept_axes:  # outer axes first, which leaves the shards contiguous
        if lanes > most_lanes and not any(isnan(array.shape[axis]) for array in chunked.arrays):
            inner = lanes // max(x.chunks[axis])
            step = max(1, most_lanes // inner)
            chunks[axis], lanes = split_chunks(x.chunks[axis], step), inner * step
    return chunks


def reduce_blocks(chunked: ChunkedReduction) -> Array:
    """Reduce blocks that hold whole lanes."""
    reduction, ndim = chunked.reduction, chunked.x.ndim
    axes = tuple(range(ndim))
    leading_axes = range(ndim, ndim + len(reduction.leading_shape))
    options = reduction, chunked.x.dtype, chunked.where is not None
    token = tokenize(options, [array.name for array in chunked.arrays])
    return blockwise(
        Deferred(_reduce_block, token, *options),
        [*leading_axes, *(axes if reduction.keepdims else chunked.kept_axes)],
        *(item for array in chunked.arrays for item in (array, axes)),
        new_axes=dict(zip(leading_axes, reduction.leading_shape, strict=True)),
        adjust_chunks=dict.fromkeys(reduction.axes, 1),
        align_arrays=False,
        meta=chunked.meta,
        name=f"{current_op()}-{token}",
    )


def _reduce_block(
    token: str, reduction: Reduction, dtype: np.dtype[Any], has_where: bool, *blocks: Array
) -> Array:
    x, *others = map(_unwrap, blocks)
    where = others.pop(0) if has_where else None
    ctx, arrays = load_blocks(dtype, x, where, others[0] if others else None)
    cache = _specializations(token) if ctx is HOST else {}
    key = tuple(_layout(array) for array in arrays if isinstance(array, np.ndarray))
    with ctx.current():
        if key not in cache:
            cache[key] = specialize_reduction(ctx, reduction, *arrays)
        return cache[key](*arrays)[()]


@lru_cache(maxsize=16)
def _specializations(token: str) -> dict[Any, Callable[..., Array]]:
    """Return this process's cache of one result's specialized calls, by their blocks' layouts."""
    return {}


def _unwrap(block: Array) -> Array:
    """Take off the list that Dask puts around a block for each axis that the result lacks."""
    while isinstance(block, list):
        (block,) = block
    return block
