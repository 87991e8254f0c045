"""What the tasks of a stitch do: sort rows by the block that they go to, and place them."""

from collections.abc import Iterable, Sequence
from typing import Any

from xops._backends.dask.blocks import as_declared
from xops._backends.dask.checksum import check_unchanged
from xops._backends.dask.shards import Shards
from xops._backends.device import Array, DeviceContext, common_context, context_of
from xops._core.fill import fill_array
from xops._ops.routing import checks
from xops._ops.routing.on_dask.blocks import Labels, admitted, in_line
from xops._ops.routing.on_dask.layout import Layout
from xops._primitives.scatter.portable import scatter_rows, split_rows

# A block drops the rows that were overwritten once it holds this many for each of its own.
_MOST_WRITES = 3


def send(
    limit: checks.Limit,
    dtype: Any,
    labels: Sequence[Labels],
    layout: Layout,
    named_before: int | None,
    *blocks: Array,
) -> Shards:
    """For each block of the result that some runs write to, the places in it and the rows."""
    indices, data = zip(*admitted(labels, blocks), strict=True)
    named = survey(limit, labels, *indices)
    if named_before is not None:
        check_unchanged(named_before, named)
    if named == 0:
        return {}
    ctx = common_context([*indices, *data])
    with ctx.current():
        wide = ctx.dtype("int32" if max(named, layout.step) < 2**31 else "int64")
        keys = in_line(ctx, [one.astype(wide, copy=False) for one in indices], indices)
        rows = in_line(ctx, [as_declared("data", one, dtype) for one in data], indices)
        return _sorted_by_block(ctx, keys, rows, named, layout.step)


def survey(limit: checks.Limit, labels: Sequence[Labels], *indices: Array) -> int:
    """Check the indices of some runs; give the greatest + 1."""
    return max(one.check(part, limit) for one, part in zip(labels, indices, strict=True))


def _sorted_by_block(ctx: DeviceContext, keys: Array, rows: Array, named: int, step: int) -> Shards:
    last = (named - 1) // step
    first = last and int(keys.min()) // step
    keys, narrow = keys - first * step, ctx.dtype("int32" if step < 2**31 else "int64")
    if first == last:
        return {first: _pruned(ctx, keys.astype(narrow, copy=False), rows, step)}
    blocks = keys // step
    keys -= blocks * step
    keys = keys.astype(narrow, copy=False)
    split: Any = [split_rows(ctx, one, blocks, last - first + 1) for one in (keys, rows)]
    return {
        block: _pruned(ctx, places, parcel, step)
        for block, (places, parcel) in enumerate(zip(*split, strict=True), first)
        if len(places)
    }


def receive(
    meta: Array, fill: Any, layout: Layout, block: int, row: tuple[int, ...], parcels: Iterable[Any]
) -> Array:
    """One block of the result."""
    length = layout.rows(block)
    ctx = context_of(meta)
    with ctx.current():
        xp, dtype = ctx.xp, meta.dtype
        keys, rows = [xp.empty(0, dtype=xp.int32)], [xp.empty((0, *row), dtype=dtype)]
        blank, held = fill_array(ctx, fill, dtype), 0
        for places, parcel in parcels:
            keys.append(ctx.to_device(places))
            rows.append(ctx.to_device(parcel))
            held += len(places)
            if held > _MOST_WRITES * length:
                so_far = scatter_rows(ctx, keys, rows, length, blank)
                keys, rows, held = [xp.arange(length)], [so_far], length
        return scatter_rows(ctx, keys, rows, length, blank)


def _pruned(ctx: DeviceContext, keys: Array, rows: Array, length: int) -> tuple[Array, Array]:
    """Writes to a block of `length` rows; if they outnumber those, only the last to each."""
    if len(keys) <= length:
        return keys, rows
    writes = ctx.xp.arange(len(keys))
    last = scatter_rows(ctx, [keys], [writes], length, fill_array(ctx, -1, writes.dtype))
    last = last[last >= 0]
    return keys[last], rows[last]
