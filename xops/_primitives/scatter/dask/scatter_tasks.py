"""What the tasks of a scatter do: sort rows by the block that they go to, and place them.

A shard is a pair of arrays: positions within the receiving block, and the rows for them.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from xops._backends.dask.blocks import as_declared
from xops._backends.dask.shuffle import Shards
from xops._backends.device import Array, DeviceContext, common_context, context_of
from xops._primitives.scatter.checks import Limit
from xops._primitives.scatter.dask.chunks import RowChunks
from xops._primitives.scatter.dask.pairs import Location, check_pairs, concatenate_rows
from xops._primitives.scatter.portable import scatter_rows, split_rows

# A block drops the rows that were overwritten once it holds this many for each of its own.
_MAX_WRITES = 3


def find_extent(limit: Limit, locations: Sequence[Location], *indices: Array) -> int:
    """Check the indices of some segments, and return the greatest + 1."""
    pairs = zip(locations, indices, strict=True)
    return max(location.check_index(index, limit) for location, index in pairs)


def send(
    limit: Limit, dtype: Any, locations: Sequence[Location], chunks: RowChunks, *blocks: Array
) -> Shards:
    """Return a shard for each block of the result that some segments write to."""
    indices, data = zip(*check_pairs(locations, blocks), strict=True)
    extent = find_extent(limit, locations, *indices)
    if extent == 0:
        return {}
    ctx = common_context([*indices, *data])
    with ctx.current():
        wide = _index_dtype(ctx, max(extent, chunks.step))
        flat = concatenate_rows(ctx, [index.astype(wide, copy=False) for index in indices], indices)
        rows = concatenate_rows(ctx, [as_declared("data", part, dtype) for part in data], indices)
        return _make_shards(ctx, flat, rows, extent, chunks.step)


def receive(
    meta: Array,
    fill_value: Any,
    chunks: RowChunks,
    block: int,
    row: tuple[int, ...],
    shards: Iterable[Any],
) -> Array:
    """Return one block of the result."""
    ctx, length = context_of(meta), chunks.rows(block)
    with ctx.current():
        xp, dtype = ctx.xp, meta.dtype
        indices, data, held = [xp.empty(0, dtype=xp.int32)], [xp.empty((0, *row), dtype=dtype)], 0
        for positions, rows in shards:
            indices.append(ctx.to_device(positions))
            data.append(ctx.to_device(rows))
            held += len(positions)
            if held > _MAX_WRITES * length:
                so_far = scatter_rows(ctx, indices, data, dtype, length, fill_value)
                indices, data, held = [xp.arange(length)], [so_far], length
        return scatter_rows(ctx, indices, data, dtype, length, fill_value)


def _make_shards(ctx: DeviceContext, flat: Array, rows: Array, extent: int, step: int) -> Shards:
    """Split rows by the block of `step` rows that their index lies in."""
    last = (extent - 1) // step
    # The indices are read anew, so they may no longer be those that were checked.
    first = min(max(int(flat.min()) // step, 0), last) if last else 0
    flat, narrow = flat - first * step, _index_dtype(ctx, step)
    if first == last:
        return {first: _drop_overwritten(ctx, flat.astype(narrow, copy=False), rows, step)}
    blocks, limit = flat // step, Limit(last - first + 1)
    flat -= blocks * step
    positions = split_rows(ctx, flat.astype(narrow, copy=False), blocks, limit)
    shards = zip(positions, split_rows(ctx, rows, blocks, limit), strict=True)
    return {
        block: _drop_overwritten(ctx, *shard, length=step)
        for block, shard in enumerate(shards, first)
        if len(shard[0])
    }


def _drop_overwritten(
    ctx: DeviceContext, positions: Array, rows: Array, length: int
) -> tuple[Array, Array]:
    """Keep only the last write to each of a block's `length` rows, if writes outnumber those."""
    if len(positions) <= length:
        return positions, rows
    writes = ctx.xp.arange(len(positions))
    last = scatter_rows(ctx, [positions], [writes], writes.dtype, length, fill_value=-1)
    last = last[last >= 0]
    return positions[last], rows[last]


def _index_dtype(ctx: DeviceContext, greatest: int) -> Any:
    return ctx.dtype("int32" if greatest < 2**31 else "int64")
