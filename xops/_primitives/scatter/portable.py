"""The primitives under stitch and partition, which move and count rows.

Indices and ids are arrays of any integer dtype and rank, taken in row-major order. Their data's
shape starts with theirs, and the rest is the row's. All arrays of a call are in its place.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any

from xops._backends.device import Array, DeviceContext, context_of, to_host
from xops._core import primitive

LengthFor = Callable[[int, int], int]
"""From the bounds of the indices to a length that holds them. It raises if there is none."""

Stitcher = Callable[[Sequence[Array], Sequence[Array], LengthFor], Array]
Splitter = Callable[[Array, Array], list[Array] | None]


@primitive(numpy=".cpu")
def stitcher(
    ctx: DeviceContext, indices: Sequence[Array], data: Sequence[Array], fill: Array
) -> Stitcher:
    """`stitch_rows`, ready for any lists with the shapes and dtypes of these."""
    return lambda indices, data, length_for: stitch_rows(ctx, indices, data, fill, length_for)


@primitive(cupy=".cuda.stitching", torch="xops._ops.routing.on_torch")
def stitch_rows(
    ctx: DeviceContext,
    indices: Sequence[Array],
    data: Sequence[Array],
    fill: Array,
    length_for: LengthFor,
) -> Array:
    """`index_bounds`, then `scatter_rows`; as one primitive, they can share a look at the indices.

    Here alone, indices may also be on the host.
    """
    length = length_for(*bounds_in_any_place(indices))
    return scatter_rows(ctx, [ctx.to_device(index) for index in indices], data, length, fill)


@primitive(numpy=".cpu.plain")
def index_bounds(ctx: DeviceContext, indices: Sequence[Array]) -> tuple[int, int]:
    """The least index or 0, whichever is less, and the greatest or -1, whichever is greater.

    An unsigned index that the widest signed dtype cannot hold may count as negative.
    """
    xp, keys = ctx.xp, as_keys(ctx, indices)
    if keys.shape[0] == 0:
        return 0, -1
    least, greatest = to_host(xp.stack([xp.min(keys), xp.max(keys)])).tolist()
    return min(least, 0), max(greatest, -1)


@primitive(numpy=".cpu", cupy=".cuda.stitching", jax="xops._ops.routing.on_jax")
def scatter_rows(
    ctx: DeviceContext, indices: Sequence[Array], data: Sequence[Array], length: int, fill: Array
) -> Array:
    """A new array of `length` rows, each the last that names it, or else full of `fill`.

    There is at least one pair, and every index lies in `[0, length)`. `fill` is 0-d and has the
    result's dtype, which holds that of all `data`.
    """
    xp = ctx.xp
    parts = [as_rows(ctx, part, index) for index, part in zip(indices, data, strict=True)]
    blank = xp.broadcast_to(fill, (1, *parts[0].shape[1:]))
    rows = xp.concat([blank, *(xp.astype(part, fill.dtype, copy=False) for part in parts)])
    if 0 in blank.shape:  # empty rows cost nothing, however many, but their writers would
        return xp.reshape(rows, (length, *blank.shape[1:]))
    return xp.take(rows, last_writers(ctx, as_keys(ctx, indices), length), axis=0)


@primitive(jax="xops._ops.routing.on_jax", torch="xops._ops.routing.on_torch")
def last_writers(ctx: DeviceContext, keys: Array, length: int) -> Array:
    """For each of `range(length)`, its last position in `keys` counted from 1, or 0 if absent."""
    xp = ctx.xp
    keys = xp.concat([xp.full((1,), -1, dtype=keys.dtype, device=ctx.device), keys])
    order = xp.argsort(keys, stable=True)
    wanted = xp.arange(length, dtype=keys.dtype, device=ctx.device)
    last = xp.take(order, xp.searchsorted(xp.take(keys, order), wanted, side="right") - 1)
    return xp.where(xp.take(keys, last) == wanted, last, xp.zeros_like(last))


@primitive(numpy=".cpu")
def splitter(ctx: DeviceContext, data: Array, ids: Array, count: int) -> Splitter:
    """`split_rows`, ready for any arrays with the shapes and dtypes of these."""
    return lambda data, ids: split_rows(ctx, data, ctx.to_device(ids), count)


@primitive(numpy=".cpu", cupy=".cuda.splitting", torch="xops._ops.routing.on_torch")
def split_rows(ctx: DeviceContext, data: Array, ids: Array, count: int) -> list[Array] | None:
    """For each of `range(count)`, a copy of the rows with that id; None if any has another id."""
    xp, keys = ctx.xp, as_keys(ctx, [ids])
    sizes = count_ids(ctx, keys, count)
    if sum(sizes) < keys.shape[0]:
        return None
    order = xp.argsort(keys, stable=True)
    return cut(ctx, xp.take(as_rows(ctx, data, ids), order, axis=0), sizes)


@primitive(numpy=".cpu")
def count_ids(ctx: DeviceContext, ids: Array, count: int) -> list[int]:
    """How often each of `range(count)` occurs in `ids`, which may hold other values too."""
    xp, keys = ctx.xp, as_keys(ctx, [ids])
    edges = xp.arange(count + 1, dtype=keys.dtype, device=ctx.device)
    starts = to_host(xp.searchsorted(xp.sort(keys), edges))
    return (starts[1:] - starts[:-1]).tolist()


@primitive(jax="xops._ops.routing.on_jax", torch="xops._ops.routing.on_torch")
def cut(ctx: DeviceContext, rows: Array, sizes: Sequence[int]) -> list[Array]:
    """`rows` in consecutive pieces of these sizes."""
    spans = pairwise(accumulate(sizes, initial=0))
    # The standard does not say what a slice gives that starts at the very end.
    return [rows[start:stop, ...] if start < stop else rows[:0, ...] for start, stop in spans]


def bounds_in_any_place(indices: Sequence[Array]) -> tuple[int, int]:
    """`index_bounds` of arrays that are read where they are, since a move may narrow them."""
    groups: dict[DeviceContext, list[Array]] = {}
    for index in indices:
        groups.setdefault(context_of(index), []).append(index)
    lows, highs = zip(*(index_bounds(*group) for group in groups.items()), strict=True)
    return min(lows), max(highs)


def as_keys(ctx: DeviceContext, indices: Sequence[Array]) -> Array:
    """All of `indices` in a line, in the widest signed dtype."""
    xp, widest = ctx.xp, ctx.dtype("int64")
    lines = [xp.reshape(xp.astype(part, widest, copy=False), (-1,)) for part in indices]
    return lines[0] if len(lines) == 1 else xp.concat(lines)


def as_rows(ctx: DeviceContext, data: Array, index: Array) -> Array:
    """`data` with the axes that it shares with `index` as one."""
    return ctx.xp.reshape(data, (prod(index.shape), *data.shape[index.ndim :]))


def native(dtype: Any) -> Any:
    """A dtype of any library, in the machine's byte order."""
    return dtype if getattr(dtype, "isnative", True) else dtype.newbyteorder("=")
