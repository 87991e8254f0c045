"""Selection within groups on the host: groups of like size become the rows of a matrix.

`select` then works on those rows as on any lanes. If many lanes share their ids, the matrices hold
positions, and tiles of lanes are gathered by them. Otherwise they hold the values themselves.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xops._backends.cpu import threads, tiered
from xops._backends.device import HOST, DeviceContext
from xops._backends.tiling import split_shape
from xops._primitives.groups.portable import (
    GroupQuery,
    mark_outside,
    number_cells,
    pool,
    select_groups,
)
from xops._primitives.select.cpu.layout import Array, Index
from xops._primitives.select.portable import Selected, select
from xops._primitives.weighted.portable import weighted_select

# The groups of a matrix have at least this share of the values of its largest.
_LEAST_FILL = 0.8
# Padding up to so many values costs less than one more matrix does.
_FREE_PADDING = 2**14
# Groups of one size have a matrix to themselves from so many values. It needs no mask.
_UNPADDED = 2**18
# A tile stays in the cache, yet dwarfs the cost of a call of `select`.
_TILE_BYTES = 2**22
# What the plain route holds for each value: its id, its place in the order, and its new place.
_SCRATCH_BYTES = 28


class SizeClass(NamedTuple):
    """Groups that make up one matrix, with a row for each."""

    groups: Array
    sizes: Array
    """They descend, so the first is the length of a row."""
    start: int
    """Where the matrix begins in a buffer of all."""

    def matrix(self, buffer: Array) -> Array:
        rows, length = len(self.sizes), self.sizes[0]
        return buffer[self.start : self.start + rows * length].reshape(rows, length)


class Layout(NamedTuple):
    """Where the groups lie in a buffer. Values that are in no group come after all matrices."""

    classes: list[SizeClass]
    starts: Array
    """For each group, and then for those values."""
    size: int


Partition = Callable[[Array, int, int, Sequence[Array]], tuple[Layout, list[Array]]]
"""`partition(ids, groups, lanes, vectors)` gives each vector a buffer. `lanes` share the ids."""


@select_groups.register("numpy")
def select_groups_cpu(
    ctx: DeviceContext,
    query: GroupQuery,
    ids: Array,
    x: Array,
    where: Array | None,
    weights: Array | None,
) -> Selected:
    (outer, length, inner), groups = x.shape, query.groups
    lanes, arrays = outer * inner, [x, where, weights]
    if ids.size == length and (lanes > 1 or query.window > 1):
        ids, positions = pool(np, query.window, 0, ids.ravel(), np.arange(length))
        layout, (positions,) = _partition(ids, groups, lanes, [positions])
        take = partial(_gather, positions, arrays)
    else:
        cells = ids if lanes == 1 else number_cells(HOST, ids, x.shape, groups)
        cells, *arrays = pool(np, query.window, 1, cells, *arrays)
        outer, groups, inner = 1, groups * lanes, 1
        vectors = [array.ravel() for array in arrays if array is not None]
        layout, buffers = _partition(cells.ravel(), groups, 1, vectors)
        take = partial(_slice, [None if array is None else buffers.pop(0) for array in arrays])
    return _select_in_tiles(query, layout, take, (outer, groups, inner), x.dtype)


def _gather(positions: Array, arrays: list[Any], size_class: SizeClass, tile: Index) -> list[Any]:
    """Return a tile of each array, as (outer, groups, length, inner)."""
    outer, rows, inner = tile
    index = size_class.matrix(positions)[rows]

    def gather(lanes: Array) -> Array:  # `take` is faster, but would first copy a strided array
        return lanes.take(index, axis=1) if lanes.flags.c_contiguous else lanes[:, index]

    return [None if array is None else gather(array[outer, :, inner]) for array in arrays]


def _slice(buffers: list[Any], size_class: SizeClass, tile: Index) -> list[Any]:
    """Return a tile of each buffer, as (1, groups, length, 1)."""
    index = None, tile[1], slice(None), None
    return [None if buffer is None else size_class.matrix(buffer)[index] for buffer in buffers]


def _select_in_tiles(
    query: GroupQuery,
    layout: Layout,
    take: Callable[[SizeClass, Index], list[Any]],
    shape: tuple[int, int, int],
    dtype: np.dtype[Any],
) -> Selected:
    """Select in each row of each matrix, for cells that have `shape`."""
    values = np.zeros((len(query.ranks(np.array([1]))), *shape), dtype.newbyteorder("="))
    outputs = values, np.zeros(shape, np.int64), np.zeros(shape, bool)
    weighted = query.weighted._replace(axes=(2,))

    def fill(task: tuple[SizeClass, Index]) -> None:
        size_class, (outer, rows, inner) = task
        x, where, weights = take(*task)
        sizes, length = size_class.sizes[rows], size_class.sizes[0]
        if sizes[-1] < length:
            prefixes = sliding_window_view(np.repeat([True, False], length), length)
            filled = prefixes[length - sizes][:, :, None]
            where = np.broadcast_to(filled, x.shape) if where is None else where & filled
        if weights is None:
            selected = select(HOST, x, (2,), where, query.ranks)
        else:
            selected = weighted_select(HOST, weighted, x, where, weights)
        cells = x.shape[0], x.shape[1], x.shape[3]
        for output, part in zip(outputs, selected, strict=True):
            part_shape = cells if part.shape[-1] > 1 else (1, 1, 1)
            output[..., outer, size_class.groups[rows], inner] = part.reshape(
                *part.shape[:-1], *part_shape
            )

    # A group that is much of the work has all threads to itself.
    tile_size = _TILE_BYTES // dtype.itemsize
    most = max(layout.size * shape[0] * shape[2] // (2 * threads.available()), tile_size)
    shared = []
    for size_class in layout.classes:
        length, tiled = size_class.sizes[0], (shape[0], len(size_class.sizes), shape[2])
        for tile in split_shape(tiled, tile_size // length):
            if length > most:
                fill((size_class, tile))
            else:
                shared.append((size_class, tile))
    threads.parallel_map(fill, shared)
    return Selected(*(output.reshape(*output.shape[:-3], prod(shape)) for output in outputs))


def _partition(
    ids: Array, groups: int, lanes: int, vectors: Sequence[Array]
) -> tuple[Layout, list[Array]]:
    """Run a `Partition`. The buffers' padding is zero."""

    def compiled() -> Partition:
        from xops._primitives.groups.cpu_kernels import partition

        return partition

    widths = [vector.itemsize for vector in vectors]
    if max(widths) > 8:  # no kernel moves longdouble
        return _partition_by_sorting(ids, groups, lanes, vectors)
    kernel, scratch = ("partition groups", ids.dtype, *widths), _SCRATCH_BYTES * ids.size
    partition = tiered(kernel, ids.size, _partition_by_sorting, compiled, scratch_bytes=scratch)
    return partition(ids, groups, lanes, vectors)


def _partition_by_sorting(
    ids: Array, groups: int, lanes: int, vectors: Sequence[Array]
) -> tuple[Layout, list[Array]]:
    marked = mark_outside(ids, groups)
    marked[marked < 0] = groups
    sizes, narrow = np.bincount(marked, minlength=groups + 1), np.min_scalar_type(groups)
    layout = lay_out(sizes, lanes)
    order = marked.astype(narrow).argsort(stable=narrow.itemsize <= 2)  # which is a radix sort
    places = np.repeat(layout.starts - (sizes.cumsum() - sizes), sizes) + np.arange(len(ids))
    buffers = [np.zeros(layout.size, vector.dtype) for vector in vectors]
    for buffer, vector in zip(buffers, vectors, strict=True):
        buffer[places] = vector[order]
    return layout, buffers


def lay_out(sizes: Array, lanes: int) -> Layout:
    """Return the layout for groups of `sizes`, of which the last is that of no group."""
    order = np.argsort(-sizes[:-1])
    descending = sizes[order]
    classes, starts, size = [], np.zeros(len(sizes), np.int64), 0
    for span in _split_by_size(descending, lanes):
        classes.append(SizeClass(order[span], descending[span], size))
        length, stop = descending[span.start], size + descending[span.start] * len(order[span])
        starts[order[span]] = np.arange(size, stop, length)
        size = int(stop)
    starts[-1] = size
    return Layout(classes, starts, size + int(sizes[-1]))


def _split_by_size(descending: Array, lanes: int) -> Iterator[slice]:
    """Yield the span of each size class. Empty groups are in none."""
    negated, start, last = -descending, 0, np.count_nonzero(descending)
    while start < last:
        length = int(descending[start])
        stop = int(negated.searchsorted(-length, "right"))
        if (stop - start) * length * lanes < _UNPADDED:
            stop = int(negated.searchsorted(-int(length * _LEAST_FILL), "right"))
            stop = min(max(stop, start + _FREE_PADDING // (length * lanes)), last)
        yield slice(start, stop)
        start = stop
