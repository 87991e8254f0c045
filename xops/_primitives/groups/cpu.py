"""Selection within groups on the host: a partition, after which groups of like size form rows.

`select` then works on those rows as on any lanes. If many lanes share their ids, positions are
partitioned, and tiles of lanes are gathered by them. Otherwise the values themselves are.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xops._backends.cpu import threads, tiered
from xops._backends.device import HOST, DeviceContext
from xops._backends.tiling import split_range, split_shape
from xops._primitives.groups.portable import (
    GroupQuery,
    mark_outside,
    number_cells,
    pool,
    select_groups,
)
from xops._primitives.select.cpu.layout import Array
from xops._primitives.select.portable import Selected, select
from xops._primitives.weighted.portable import weighted_select

# The groups of a size class have at least this share of the values of its largest.
_LEAST_FILL = 0.8
# A class of up to so many values takes in any groups: their padding costs less than one more does.
_FREE_PADDING = 2**17
# Groups of one size have a class to themselves from so many values. It needs no mask.
_UNPADDED = 2**18
# A tile stays in the cache, yet dwarfs the cost of a call of `select`.
_TILE_BYTES = 2**22
# What the plain route holds for each value: its id twice, and its place in the order.
_SCRATCH_BYTES = 20
# So many ids, evenly spaced, are enough to show of most that they are not sorted.
_PROBES = 64


class Segments(NamedTuple):
    """Where groups that are not empty lie in a partitioned vector, from the largest down."""

    groups: Array
    starts: Array
    sizes: Array

    @classmethod
    def between(cls, edges: Array) -> Self:
        """Return the segments of groups that lie in order of their ids."""
        sizes = np.diff(edges)
        groups = np.argsort(-sizes)[: np.count_nonzero(sizes)]
        return cls(groups, edges[groups], sizes[groups])

    def part(self, span: slice) -> "Segments":
        return Segments(self.groups[span], self.starts[span], self.sizes[span])

    def rows(self, vector: Array) -> Array:
        """Return a row for each group, padded with what follows it, or else with what precedes."""
        first, length = self.starts[0], self.sizes[0]
        if self.sizes[-1] == length and (np.diff(self.starts) == length).all():
            return vector[first : first + len(self.starts) * length].reshape(-1, length)
        windows = sliding_window_view(vector, length)
        return windows[np.minimum(self.starts, len(windows) - 1)]

    def members(self, total: int) -> Array | None:
        """Return what is not padding in the rows of a vector of length `total`; None if all."""
        if self.sizes[-1] == (length := self.sizes[0]):
            return None
        prefixes = sliding_window_view(np.repeat([True, False], length), length)[::-1]
        before = np.maximum(self.starts + length - total, 0)
        members: Array = prefixes[before + self.sizes]
        return members ^ prefixes[before] if before.any() else members


class Tile(NamedTuple):
    """Some groups of like size, in some lanes."""

    outer: slice
    segments: Segments
    inner: slice


Partition = Callable[[Array, int, Sequence[Array]], tuple[Segments, list[Array]]]
"""`partition(ids, groups, vectors)` gives the vectors with each group's values together."""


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
        segments, (positions,) = _partition(ids, groups, [positions])
        take = partial(_gather, positions, arrays)
    else:
        ids = ids if lanes == 1 else number_cells(HOST, ids, x.shape, groups)
        ids, *arrays = pool(np, query.window, 1, ids, *arrays)
        outer, groups, inner = 1, groups * lanes, 1
        given = [array.ravel() for array in arrays if array is not None]
        segments, vectors = _partition(ids.ravel(), groups, given)
        take = partial(_cut, [None if array is None else vectors.pop(0) for array in arrays])
    return _select_in_tiles(query, take, segments, ids.size, (outer, groups, inner), x.dtype)


def _gather(positions: Array, arrays: list[Any], tile: Tile) -> list[Any]:
    """Return a tile of each array, as (outer, groups, length, inner)."""
    index = tile.segments.rows(positions)

    def gather(lanes: Array) -> Array:  # `take` is faster, but would first copy a strided array
        return lanes.take(index, axis=1) if lanes.flags.c_contiguous else lanes[:, index]

    return [None if array is None else gather(array[tile.outer, :, tile.inner]) for array in arrays]


def _cut(vectors: list[Any], tile: Tile) -> list[Any]:
    """Return a tile of each partitioned vector, as (1, groups, length, 1)."""
    return [
        None if vector is None else tile.segments.rows(vector)[None, ..., None]
        for vector in vectors
    ]


def _select_in_tiles(
    query: GroupQuery,
    take: Callable[[Tile], list[Any]],
    segments: Segments,
    total: int,
    shape: tuple[int, int, int],
    dtype: np.dtype[Any],
) -> Selected:
    """Select in cells that have `shape`, whose groups lie among `total` values."""
    values = np.zeros((len(query.ranks(np.array([1]))), *shape), dtype.newbyteorder("="))
    outputs = values, np.zeros(shape, np.int64), np.zeros(shape, bool)
    weighted = query.weighted._replace(axes=(2,))

    def fill(tile: Tile) -> None:
        x, where, weights = take(tile)
        if (members := tile.segments.members(total)) is not None:
            members = np.broadcast_to(members[..., None], x.shape)
            where = members if where is None else where & members
        if weights is None:
            selected = select(HOST, x, (2,), where, query.ranks)
        else:
            selected = weighted_select(HOST, weighted, x, where, weights)
        for output, part in zip(outputs, selected, strict=True):
            cells = (x.shape[0], x.shape[1], x.shape[3]) if part.shape[-1] > 1 else (1, 1, 1)
            output[..., tile.outer, tile.segments.groups, tile.inner] = part.reshape(
                part.shape[:-1] + cells
            )

    # A group that is much of the work has all threads to itself.
    tile_size, shared = _TILE_BYTES // dtype.itemsize, []
    most = max(total * shape[0] * shape[2] // (2 * threads.available()), tile_size)
    for tile in _tiles(segments, shape[0], shape[2], tile_size):
        if tile.segments.sizes[0] > most:
            fill(tile)
        else:
            shared.append(tile)
    threads.parallel_map(fill, shared)
    return Selected(*(output.reshape(*output.shape[:-3], prod(shape)) for output in outputs))


def _tiles(segments: Segments, outer: int, inner: int, tile_size: int) -> Iterator[Tile]:
    """Divide the groups into size classes, and cut each of those into tiles."""
    while len(sizes := segments.sizes):
        length, ascending = int(sizes[0]), sizes[::-1]
        count = len(sizes) - int(ascending.searchsorted(length))
        if count * length * outer * inner < _UNPADDED:
            count = len(sizes) - int(ascending.searchsorted(int(length * _LEAST_FILL)))
            count = min(max(count, _FREE_PADDING // (length * outer * inner)), len(sizes))
        for before, rows, after in split_shape((outer, count, inner), tile_size // length):
            yield Tile(before, segments.part(rows), after)
        segments = segments.part(slice(count, None))


def _partition(ids: Array, groups: int, vectors: Sequence[Array]) -> tuple[Segments, list[Array]]:
    """Run a `Partition`, unless the ids are in order already."""
    if (edges := _edges_if_sorted(ids, groups)) is not None:
        return Segments.between(edges), [*vectors]

    def compiled() -> Partition:
        from xops._primitives.groups.cpu_kernels import partition

        return partition

    plain: Partition = _partition_by_sorting
    widths = [vector.itemsize for vector in vectors]
    if max(widths) > 8:  # no kernel moves longdouble
        return plain(ids, groups, vectors)
    kernel, scratch = ("partition groups", ids.dtype, *widths), _SCRATCH_BYTES * ids.size
    return tiered(kernel, ids.size, plain, compiled, scratch_bytes=scratch)(ids, groups, vectors)


def _edges_if_sorted(ids: Array, groups: int) -> Array | None:
    def descends(vector: Array) -> bool:
        return bool((vector[1:] < vector[:-1]).any())

    def run_starts(span: slice) -> Array:
        part = ids[span.start : span.stop + 1]
        return np.flatnonzero(part[1:] != part[:-1]) + (span.start + 1)

    if descends(ids[:: len(ids) // _PROBES + 1]):
        return None
    spans = split_range(len(ids), _TILE_BYTES // ids.itemsize)
    starts = np.concatenate([[0], *threads.parallel_map(run_starts, spans), [len(ids)]])
    run_ids = ids[starts[:-1]]
    return None if descends(run_ids) else starts[run_ids.searchsorted(np.arange(groups + 1))]


def _partition_by_sorting(
    ids: Array, groups: int, vectors: Sequence[Array]
) -> tuple[Segments, list[Array]]:
    # What is in no group comes first. NumPy's stable sort of narrow integers is a radix sort.
    keys = (mark_outside(ids, groups) + 1).astype(np.min_scalar_type(groups))
    order = keys.argsort(stable=keys.itemsize <= 2)
    edges = np.bincount(keys, minlength=groups + 1).cumsum()
    return Segments.between(edges), [vector[order] for vector in vectors]
