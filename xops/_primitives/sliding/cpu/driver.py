"""Sliding selection on the host: tiles on threads, each by the algorithm that suits the window.

`tuning.force(sliding=name)` overrides the choice, with "insertion" or "presorted".
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

import numpy as np

from xops._backends import tuning
from xops._backends.cpu import llvm, threads, tiered
from xops._backends.cpu.memory import CACHE_LINE, aligned_empty, keep_freed_memory
from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.masked import attach_mask
from xops._backends.strides import memory_order
from xops._primitives.select.portable import Ranks, Selected
from xops._primitives.select.reduction import Operands, prepare
from xops._primitives.sliding.cpu.tiles import Found, Tile
from xops._primitives.sliding.portable import (
    SlidingReduction,
    cut_portable_tiles,
    reduce_windows,
    sliding_select,
)
from xops._primitives.sliding.window import Region, Sizes, cut_tiles, extend, shape_of, whole

# A tile of this size stays near the processor, and is worth its turns with Python's lock.
_TILE_BYTES = 2**20
# The windows that a tile spans at least, along one axis and along each of several.
_TILE_WINDOWS, _TILE_BOXES = 8, 4
# The values that the plain route copies at a time, and the most that a long window costs it.
_PLAIN_TILE_VALUES, _PLAIN_MOST_WORK = 2**20, 200
# A larger network takes seconds to compile, and one for more ranks drops too little.
_NETWORK_SIZE, _NETWORK_RANKS = 361, 2
# Nanoseconds: insertion's for each vector of a window that it updates; and for a presorted
# value's part in the sort, and for its way through each pass.
_SLOT_TIME, _SORT_TIME, _FLIP_TIME = 0.35, 12, 2

_NO_NAN = np.zeros(1, bool)


class _Route(NamedTuple):
    """How to cover a region."""

    tiles: list[Region]
    select: Callable[[Tile, Array | None], Found]
    """It may use the array, if it is given one, for the values that it finds."""


@reduce_windows.register("numpy")
def reduce_windows_cpu(
    ctx: DeviceContext,
    reduction: SlidingReduction,
    x: Array,
    where: Array | None = None,
    region: Region | None = None,
) -> Array:
    x, where, _, masked = prepare(HOST, x, where)
    region = region or whole(x.shape)
    shape = reduction.leading_shape + shape_of(region)
    if 0 in shape:
        return (np.ma.empty if masked else np.empty)(shape, reduction.dtype)

    # The axes are taken in the order of memory, which the result then has too.
    order = memory_order(x.shape, x.strides)
    reduction = replace(reduction, window=reduction.window.transpose(order))
    region = tuple(region[axis] for axis in order)
    where = None if where is None else where.transpose(order)
    operands = Operands(x.transpose(order), where, None, masked)

    def by_route(choose: Callable[[SlidingReduction, Array, Region], _Route]) -> Array:
        return _reduce_tiles(reduction, operands, region, choose(reduction, x.dtype, region))

    sizes, run = reduction.window.sizes, partial(by_route, _plain_route)
    if x.itemsize <= 8 and prod(sizes) > 1:  # no kernel reads longdouble
        is_box = prod(sizes) > max(sizes)
        work = prod(shape_of(region)) * min(
            prod(sizes), prod(sizes) if is_box else _PLAIN_MOST_WORK
        )
        kernel = "sliding", x.itemsize, is_box, prod(sizes) > _PLAIN_MOST_WORK
        run = tiered(kernel, work, run, lambda: partial(by_route, _compiled_route), scratch_bytes=0)
    back = (order.index(axis) + 1 for axis in range(x.ndim))
    return run().transpose(0, *back).reshape(shape)


def _reduce_tiles(
    reduction: SlidingReduction, operands: Operands, region: Region, route: _Route
) -> Array:
    """Return a row of results, of the shape of `region`, for each row that `finalize` gives."""
    x, where, _, masked = operands
    window, sizes, dtype = reduction.window, reduction.window.sizes, x.dtype.newbyteorder("=")
    shape = prod(reduction.leading_shape), *shape_of(region)
    out = aligned_empty(shape, np.dtype(reduction.dtype))
    mask = np.empty(shape if masked else 0, bool)
    keeps_values = reduction.keeps_values and not masked

    def reduce_tile(tile: Region) -> Array | None:
        pairs = zip(tile, region, strict=True)
        index = ..., *(slice(part.start - of.start, part.stop - of.start) for part, of in pairs)
        target = out[index]
        values, valid = extend(HOST, window, x, where, tile)
        room = target if keeps_values and out.dtype == dtype else None
        values, count = route.select(Tile(values.astype(dtype, copy=False), valid, sizes), room)
        if count is not None or not keeps_values:
            count = np.array([prod(sizes)]) if count is None else count.reshape(-1)
            selected = Selected(values.reshape(len(values), -1), count, _NO_NAN)
            values = reduction.finalize(HOST, selected, masked).reshape(target.shape)
        if values is not target:
            target[...] = values
        if not masked:
            return None
        mask[index] = values.mask
        return values.fill_value

    keep_freed_memory()
    fill_value, *_ = threads.parallel_map(reduce_tile, route.tiles)
    return attach_mask(out, mask, fill_value) if masked else out


def _plain_route(reduction: SlidingReduction, dtype: Array, region: Region) -> _Route:
    cuts = cut_portable_tiles(reduction, region, _PLAIN_TILE_VALUES)
    return _Route(list(product(*cuts)), partial(_select_plainly, reduction.ranks))


def _select_plainly(ranks: Ranks, tile: Tile, room: Array | None) -> Found:
    values, count, _ = sliding_select(HOST, *tile, ranks)
    is_full = count.size == 1 and count.item() == prod(tile.sizes)
    found = Found(values, None if is_full else np.broadcast_to(count, values.shape[1:]))
    return found.map(lambda rows: rows.reshape(-1, *tile.shape))


def _compiled_route(reduction: SlidingReduction, dtype: Array, region: Region) -> _Route:
    from xops._primitives.sliding.cpu import insertion, network, presorted

    sizes, size = reduction.window.sizes, prod(reduction.window.sizes)
    ranks = _rank_table(reduction.ranks, min(reduction.min_count, size), size)
    forced = tuning.forced("sliding", {"insertion": insertion, "presorted": presorted})
    general = forced or (insertion if _insertion_is_faster(sizes, dtype, ranks) else presorted)
    is_box, is_native = size > max(sizes), dtype.kind in "biu" or dtype.char in "fd"
    by_network = is_box and is_native and size <= _NETWORK_SIZE and len(ranks) <= _NETWORK_RANKS

    def tiles(region: Region, elements: int) -> list[Region]:
        windows = _TILE_BOXES if is_box else _TILE_WINDOWS
        return list(product(*cut_tiles(region, sizes, elements // len(ranks), windows)))

    if forced or not by_network:
        room = 8 if general is presorted else max(dtype.itemsize, 2)  # for each value, in bytes
        return _Route(
            tiles(region, _TILE_BYTES // room), lambda tile, _: general.select(tile, ranks)
        )

    def select(tile: Tile, room: Array | None) -> Found:
        room = np.empty((len(ranks), *tile.shape), tile.values.dtype) if room is None else room
        if network.select_into(room, tile, tuple(ranks[:, -1].tolist())):
            return Found(room, None)
        return general.select(tile, ranks)

    parts = _split_off_edges(region, sizes, CACHE_LINE // dtype.itemsize)
    elements = 2 * _TILE_BYTES // dtype.itemsize
    return _Route([tile for part in parts for tile in tiles(part, elements)], select)


def _insertion_is_faster(sizes: Sizes, dtype: Array, ranks: Array) -> bool:
    size, passes = prod(sizes), len(set((ranks[:, -1] // 32).tolist()))
    face, vectors = size // max(sizes), size * dtype.itemsize / llvm.target().vector_bytes
    presorted_time = _SORT_TIME + passes * (face + 1) * _FLIP_TIME
    return size < 2**15 and face * vectors * _SLOT_TIME < presorted_time


def _split_off_edges(region: Region, sizes: Sizes, margin: int) -> list[Region]:
    """Return the interior, which needs no copy to be extended, and then a slab for each edge."""
    edges = []
    for axis, (part, size) in enumerate(zip(region, sizes, strict=True)):
        if size > 1 and part.stop - part.start >= 8 * margin:
            ends = part.start, part.start + margin, part.stop - margin, part.stop
            first, region, last = (
                (*region[:axis], slice(start, stop), *region[axis + 1 :])
                for start, stop in pairwise(ends)
            )
            edges += first, last
    return [region, *edges]


@lru_cache(maxsize=4)
def _rank_table(ranks: Ranks, least: int, most: int) -> Array:
    return np.ascontiguousarray(ranks(np.arange(least, most + 1)), np.int64)
