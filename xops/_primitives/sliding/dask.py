"""Moving windows over Dask arrays: each block is joined with a halo from its neighbors.

Blocks that are much thinner than the window are first merged. Those that would grow large are cut
along the other axes.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise, product
from math import isnan, prod
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task, TaskRef

from xops._backends.dask.align import align, rechunk_axes, split_chunks
from xops._backends.dask.blocks import (
    as_array,
    concatenate_blocks,
    make_meta,
    pack_block,
    pack_masked,
)
from xops._backends.dask.graphs import Graph, Index, building
from xops._backends.dask.rechunk import Sizes, rechunk
from xops._backends.dask.settings import scaled
from xops._backends.device import Array, DeviceContext
from xops._backends.execution import Deferred
from xops._backends.masked import is_masked
from xops._primitives.lanes.chunked import load_blocks
from xops._primitives.sliding.portable import SlidingReduction, reduce_windows
from xops._primitives.sliding.window import Region, Window
from xops.spec import ShapeError

# A window may span so many blocks before they are merged, which saves work but holds more of them.
_MOST_BLOCKS = 4
# A block with its halo is kept to this size, unless those of x are larger.
_BLOCK_BYTES = 32 * 2**20
# One that exceeds it is cut to a part of that, which stays in the cache and reuses freed memory.
_PARTS = 4

Range = tuple[int, int] | None
"""A part of a block along one axis. None stands for all of it."""


class _Halo(NamedTuple):
    """What a block is joined with, along one axis."""

    pieces: list[tuple[int, Range]]
    """Each piece's block and range, in order. The block itself is among them."""
    before: int = 0
    after: int = 0
    """How much of the whole lies on either side of the block."""


@reduce_windows.register("dask")
@building()
def reduce_windows_dask(
    ctx: DeviceContext,
    reduction: SlidingReduction,
    x: Array,
    where: Array | None = None,
    region: Region | None = None,
) -> Array:
    assert region is None  # only tasks ask for one
    aligned = align({"x": x, "where": where})
    chunks = getattr(x, "chunks", aligned["x"].chunks)
    working = _working_chunks(aligned["x"], reduction.window.sizes)
    arrays = {name: rechunk_axes(a, working) for name, a in aligned.items() if a is not None}
    result = _map_with_halos(reduction, arrays)
    leading = result.chunks[: len(reduction.leading_shape)]
    return rechunk(result, leading + chunks)


def _working_chunks(x: Array, sizes: Sizes) -> dict[int, Sizes]:
    """Return chunks whose blocks are neither dwarfed by their halos, nor large with them."""
    chunks, joined = dict(enumerate(x.chunks)), list(x.chunksize)
    for axis, size in enumerate(sizes):
        if size == 1:
            continue
        if isnan(length := x.shape[axis]):
            raise ShapeError(
                f"x has chunks of unknown size along axis {axis}, which the window spans; "
                "find them first with compute_chunk_sizes()"
            )
        if size * x.numblocks[axis] > _MOST_BLOCKS * length:
            ends = [0]
            for end in accumulate(x.chunks[axis]):
                if min(end - ends[-1], length - end) >= size or end == length:
                    ends.append(end)
            chunks[axis] = tuple(stop - start for start, stop in pairwise(ends))
        joined[axis] = min(max(chunks[axis]) + size - 1, length)
    most = max(scaled(_BLOCK_BYTES) / x.itemsize, 1.5 * prod(x.chunksize))
    for axis, size in enumerate(sizes):  # outer axes first, which leaves the shards contiguous
        if size == 1 and prod(joined) > most:
            joined[axis] = max(int(joined[axis] * most / prod(joined) / _PARTS), 1)
            chunks[axis] = split_chunks(chunks[axis], joined[axis])
    return chunks


def _halos(window: Window, axis: int, chunks: Sizes) -> Iterator[_Halo]:
    """Yield each block's halo along one axis."""
    if window.sizes[axis] == 1 or len(chunks) == 1:
        yield from (_Halo([(block, None)]) for block in range(len(chunks)))
        return
    ends = [0, *accumulate(chunks)]
    length = ends[-1]
    for first, last in pairwise(ends):
        start, stop = window.reach(axis, slice(first, last))
        if window.mode in ("reflect", "mirror"):  # the task must have what the edges reflect
            start, stop = min(start, 2 * length - stop - 1), max(stop, 1 - start)
        if window.mode != "wrap":
            start, stop = max(start, 0), min(stop, length)
        elif stop - start >= length:
            start, stop = 0, length
        pieces, position = [], start
        while position < stop:
            block = bisect_right(ends, position % length) - 1
            offset = position % length - ends[block]
            size = min(chunks[block] - offset, stop - position)
            pieces.append((block, None if size == chunks[block] else (offset, offset + size)))
            position += size
        yield _Halo(pieces, first - start, stop - last)


def _map_with_halos(reduction: SlidingReduction, arrays: dict[str, Array]) -> Array:
    """Return the result in the chunks of `x`, which the other array has too, or broadcasts to."""
    x, leading = arrays["x"], reduction.leading_shape
    meta = make_meta([*arrays.values()], len(leading) + x.ndim, reduction.dtype)
    if any(is_masked(array._meta) for array in arrays.values()):
        meta = np.ma.asarray(meta)
    halos = [[*_halos(reduction.window, axis, sizes)] for axis, sizes in enumerate(x.chunks)]
    sources = {name: pack_masked(array) for name, array in arrays.items()}
    graph = Graph([*sources.values()], reduction)
    joined = {name: _join_halos(graph, name, array, halos) for name, array in sources.items()}
    reduce = Deferred(_reduce_block, reduction, x.dtype, tuple(joined))
    for index, around, *blocks in zip(
        np.ndindex(x.numblocks), product(*halos), *joined.values(), strict=True
    ):
        margins = tuple(halo[1:] for halo in around)
        graph.output((0,) * len(leading) + index, reduce, margins, *blocks)
    return graph.array(tuple((size,) for size in leading) + x.chunks, meta)


def _join_halos(graph: Graph, name: str, array: Array, halos: list[list[_Halo]]) -> list[Task]:
    """Return, for each block of `x`, the argument that joins the block of `array` with its halo.

    One task copies the edges of a block, so that its neighbors neither hold nor fetch all of it.
    """
    by_axis = [
        [halo.pieces if count > 1 else [(0, None)] for halo in along]
        for along, count in zip(halos, array.numblocks, strict=True)
    ]
    layouts = [
        (
            tuple(map(len, pieces)),
            [tuple(zip(*piece, strict=True)) or ((), ()) for piece in product(*pieces)],
        )
        for pieces in product(*by_axis)
    ]
    wanted: defaultdict[Index, list[Any]] = defaultdict(list)
    for _, pieces in layouts:
        for index, ranges in pieces:
            if any(ranges):
                wanted[index].append(ranges)
    edges = {
        index: graph.add(f"{name}-edges", index, _cut_edges, TaskRef((array.name, *index)), ranges)
        for index, ranges in wanted.items()
    }
    return [
        Task(
            None,
            _join,
            grid,
            [ranges for _, ranges in pieces],
            *(edges[i] if any(ranges) else TaskRef((array.name, *i)) for i, ranges in pieces),
        )
        for grid, pieces in layouts
    ]


def _cut_edges(block: Array, wanted: list[tuple[Range, ...]]) -> dict[tuple[Range, ...], Array]:
    """Return parts of a block: copies, so that it can be freed, unless they are most of it."""
    block = as_array(block)
    parts = {ranges: block[tuple(slice(*at or (None,)) for at in ranges)] for ranges in wanted}
    is_most = 2 * sum(part.size for part in parts.values()) > block.size
    return {ranges: pack_block(part if is_most else part.copy()) for ranges, part in parts.items()}


def _join(grid: Index, wanted: list[tuple[Range, ...]], *sources: Any) -> Array:
    pairs = zip(sources, wanted, strict=True)
    return concatenate_blocks(grid, *(s[ranges] if any(ranges) else s for s, ranges in pairs))


def _reduce_block(
    reduction: SlidingReduction,
    dtype: np.dtype[Any],
    names: tuple[str, ...],
    margins: tuple[tuple[int, int], ...],
    *blocks: Array,
) -> Array:
    ctx, (x, where) = load_blocks(
        dtype, {"x": None, "where": None} | dict(zip(names, blocks, strict=True))
    )
    pairs = zip(x.shape, margins, strict=True)
    region = tuple(slice(before, length - after) for length, (before, after) in pairs)
    with ctx.current():
        return reduce_windows(ctx, reduction, x, where, region)
