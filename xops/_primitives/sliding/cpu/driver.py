"""Sliding selection on the host: tiles on threads, each by the algorithm that suits the window.

`tuning.force(sliding=name)` overrides the choice, with "insertion", "presorted" or "histogram".
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xops._backends import tuning
from xops._backends.cpu import llvm, threads, tiered
from xops._backends.cpu.memory import CACHE_LINE, aligned_empty, keep_freed_memory
from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.masked import attach_mask
from xops._backends.tiling import memory_order
from xops._primitives.select.portable import Ranks, Selected, select
from xops._primitives.select.reduction import Operands, prepare
from xops._primitives.sliding.cpu.tiles import Found, Tile
from xops._primitives.sliding.portable import (
    LONG_WINDOW,
    SlidingReduction,
    cut_portable_tiles,
    reduce_windows,
    sliding_select,
)
from xops._primitives.sliding.window import (
    Region,
    Sizes,
    Window,
    cut_tiles,
    extend,
    frame,
    shape_of,
    whole,
)

# A tile of this size stays near the processor, and is worth its turns with Python's lock.
_TILE_BYTES = 2**20
# The windows that a tile spans at least, along one axis and along each of several.
_TILE_WINDOWS, _TILE_BOXES = 8, 4
# Up to so many values in all windows, Python takes longer to cut tiles than NumPy to sort.
_FEW_VALUES = 2**13
# The values that the plain route copies at a time.
_PLAIN_TILE_VALUES = 2**20
# A larger network takes seconds to compile, and one for more ranks drops too little.
_NETWORK_SIZE, _NETWORK_RANKS = 225, 2
# A network needs no scratch, so its tiles are sized by their work: so many over the box's size.
_NETWORK_TILES = 36
# Nanoseconds for a window: for each vector that insertion updates; for its part in the sort of a
# block, and for each value that then enters it; and for its histograms.
_SLOT_TIME, _SORT_TIME, _FLAG_TIME, _HISTOGRAM_TIME = 0.35, 12, 2, 20

_NO_NAN = np.zeros(1, bool)


class _Route(NamedTuple):
    """How to cover a region."""

    tiles: list[Region]
    select: Callable[[Tile, Array | None], Found]
    """It may use the array, if it is given one, for the values that it finds."""


_ChooseRoute = Callable[[SlidingReduction, np.dtype[Any], Region], _Route]


@reduce_windows.register("numpy")
def reduce_windows_cpu(
    ctx: DeviceContext,
    reduction: SlidingReduction,
    x: Array,
    where: Array | None = None,
    region: Region | None = None,
) -> Array:
    operands, window = prepare(HOST, x, where), reduction.window
    inside = region or whole(x.shape)
    shape = reduction.leading_shape + shape_of(inside)
    if 0 in shape:
        return (np.ma.empty if operands.masked else np.empty)(shape, reduction.dtype)
    size, longest = prod(window.sizes), max(window.sizes, default=1)
    is_box, is_long = size > longest, size >= LONG_WINDOW
    work = prod(shape_of(inside)) * (LONG_WINDOW if is_long and not is_box else size)

    by_route = partial(_reduce_in_memory_order, reduction, operands, inside)
    run: Callable[[], Array] = partial(by_route, _plain_route)
    if region is None and x.size * size <= _FEW_VALUES:
        run = partial(_reduce_at_once, reduction, operands)
    if x.itemsize <= 8 and size > 1:  # no kernel reads longdouble
        kernel = "sliding", x.itemsize, is_box, is_long
        run = tiered(kernel, work, run, lambda: partial(by_route, _compiled_route), scratch_bytes=0)
    return run().reshape(shape)


def _reduce_at_once(reduction: SlidingReduction, operands: Operands) -> Array:
    """Gather all windows of a small array, by positions that are worked out once for its shape."""
    x, where, _, masked = operands
    positions, valid = _window_positions(reduction.window, x.shape)
    if where is not None:
        valid = where.take(positions) if valid is None else where.take(positions) & valid
    selected = select(HOST, x.take(positions), (1,), valid, reduction.ranks)
    return reduction.finalize(HOST, selected, masked)


@lru_cache(maxsize=64)
def _window_positions(window: Window, shape: Sizes) -> tuple[Array, ...]:
    """Return a row for each window: where its values are, and which of them count (or None)."""
    extended = extend(HOST, window, np.arange(prod(shape)).reshape(shape), None, whole(shape))
    return tuple(
        None if array is None else sliding_window_view(array, window.sizes).reshape(prod(shape), -1)
        for array in extended
    )


def _reduce_in_memory_order(
    reduction: SlidingReduction, operands: Operands, region: Region, choose_route: _ChooseRoute
) -> Array:
    """Take the axes in the order of memory, which the result then has too."""
    x, where, _, masked = operands
    order = memory_order(x.shape, x.strides)
    reduction = replace(reduction, window=reduction.window.transpose(order))
    where = None if where is None else where.transpose(order)
    operands = Operands(x.transpose(order), where, None, masked)
    rows = _reduce_tiles(reduction, operands, tuple(region[axis] for axis in order), choose_route)
    return rows.transpose(0, *(order.index(axis) + 1 for axis in range(x.ndim)))


def _reduce_tiles(
    reduction: SlidingReduction, operands: Operands, region: Region, choose_route: _ChooseRoute
) -> Array:
    """Return a row of results, of the shape of `region`, for each row that `finalize` gives."""
    x, where, _, masked = operands
    window, sizes, dtype = reduction.window, reduction.window.sizes, x.dtype.newbyteorder("=")
    shape = prod(reduction.leading_shape), *shape_of(region)
    out = aligned_empty(shape, np.dtype(reduction.dtype))
    mask = np.empty(shape if masked else 0, bool)
    keeps_values = reduction.keeps_values and not masked

    def index_of(tile: Region) -> tuple[Any, ...]:
        pairs = zip(tile, region, strict=True)
        return ..., *(slice(part.start - of.start, part.stop - of.start) for part, of in pairs)

    def finalize_into(tile: Region, found: Found) -> Array | None:
        """Store the results, and return their `fill_value` if they are masked."""
        values, count = found
        count = np.array([prod(sizes)]) if count is None else count.reshape(-1)
        selected = Selected(values.reshape(len(values), -1), count, _NO_NAN)
        results = reduction.finalize(HOST, selected, masked).reshape(-1, *values.shape[1:])
        out[index_of(tile)] = results
        if masked:
            mask[index_of(tile)] = results.mask
        return results.fill_value if masked else None

    def reduce_tile(tile: Region) -> Array | None:
        target = out[index_of(tile)]
        values, valid = extend(HOST, window, x, where, tile)
        room = target if keeps_values and out.dtype == dtype else None
        found = route.select(Tile(values.astype(dtype, copy=False), valid, sizes), room)
        if found.counts is not None or not keeps_values:
            return finalize_into(tile, found)
        if found.values is not target:
            target[...] = found.values
        return None

    keep_freed_memory()
    inner, fill_values = window.holding(reduction.min_count, x.shape, region), []
    if all(shape_of(inner)):
        route = choose_route(reduction, dtype, inner)
        fill_values += threads.parallel_map(reduce_tile, route.tiles)
    for slab in frame(region, inner):  # one empty window stands for all that are too short
        no_count = np.zeros(1, np.int64)
        no_values = np.zeros((len(reduction.ranks(no_count)), *[1] * x.ndim), dtype)
        fill_values.append(finalize_into(slab, Found(no_values, no_count)))
    return attach_mask(out, mask, fill_values[0]) if masked else out


def _plain_route(reduction: SlidingReduction, dtype: Array, region: Region) -> _Route:
    cuts = cut_portable_tiles(reduction, region, _PLAIN_TILE_VALUES)
    return _Route(list(product(*cuts)), partial(_select_plainly, reduction.ranks))


def _select_plainly(ranks: Ranks, tile: Tile, room: Array | None) -> Found:
    values, count, _ = sliding_select(HOST, *tile, ranks)
    is_full = count.size == 1 and count.item() == prod(tile.sizes)
    found = Found(values, None if is_full else np.broadcast_to(count, values.shape[1:]))
    return found.map(lambda rows: rows.reshape(-1, *tile.shape))


def _compiled_route(reduction: SlidingReduction, dtype: Array, region: Region) -> _Route:
    from xops._primitives.sliding.cpu import histogram, insertion, network, presorted

    sizes, size = reduction.window.sizes, prod(reduction.window.sizes)
    ranks = _rank_table(reduction.ranks, min(reduction.min_count, size), size)
    algorithms = {"insertion": insertion, "presorted": presorted, "histogram": histogram}
    forced = tuning.forced("sliding", algorithms)
    general = forced or algorithms[_fastest(sizes, dtype, ranks)]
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

    def try_network(tile: Tile, room: Array | None) -> Found:
        room = np.empty((len(ranks), *tile.shape), tile.values.dtype) if room is None else room
        if network.select_into(room, tile, tuple(ranks[:, -1].tolist())):
            return Found(room, None)
        return general.select(tile, ranks)

    # A network is as fast as a copy, so it pays to read the interior where it lies.
    is_large = prod(shape_of(region)) * dtype.itemsize > _TILE_BYTES
    interior = _interior(region, sizes, CACHE_LINE // dtype.itemsize if is_large else 0)
    elements = _NETWORK_TILES * _TILE_BYTES // (dtype.itemsize * size)
    first, *others = tiles(interior, elements)
    edges = [tile for slab in frame(region, interior) for tile in tiles(slab, elements)]
    # Edges are mostly Python's work, so one thread does them while another is in the network.
    return _Route([first, *edges, *others], try_network)


def _fastest(sizes: Sizes, dtype: Array, ranks: Array) -> str:
    """Return the name of the fastest algorithm that can leave values out."""
    size, passes = prod(sizes), len(set((ranks[:, -1] // 32).tolist()))
    face, vectors = size // max(sizes), size * dtype.itemsize / llvm.target().vector_bytes
    times: dict[str, float] = {"presorted": _SORT_TIME + passes * (face + 1) * _FLAG_TIME}
    if size < 2**15:  # the others count in int16
        times["insertion"] = face * vectors * _SLOT_TIME
        if dtype.itemsize == 1 and len(sizes) - sizes.count(1) == 2:
            times["histogram"] = _HISTOGRAM_TIME
    return min(times, key=times.__getitem__)


def _interior(region: Region, sizes: Sizes, margin: int) -> Region:
    """Return `region` less a margin, along the window's axes that can spare one."""
    return tuple(
        slice(part.start + margin, part.stop - margin) if size > 1 and n >= 8 * margin else part
        for part, n, size in zip(region, shape_of(region), sizes, strict=True)
    )


@lru_cache(maxsize=4)
def _rank_table(ranks: Ranks, least: int, most: int) -> Array:
    return np.ascontiguousarray(ranks(np.arange(least, most + 1)), np.int64)
