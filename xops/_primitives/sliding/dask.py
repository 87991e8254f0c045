"""Moving windows over Dask arrays: each block is joined with a halo from its neighbors.

Blocks that are thinner than the window are first merged, and cut along the other axes in return.
"""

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

# Merged blocks are cut to this size, or to half that of x's, since a halo may double them.
_BLOCK_BYTES = 16 * 2**20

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
    merged = _merged_chunks(aligned["x"], reduction.window.sizes)
    arrays = {name: rechunk_axes(a, merged) for name, a in aligned.items() if a is not None}
    result = _map_with_halos(reduction, arrays)
    leading = result.chunks[: len(reduction.leading_shape)]
    return rechunk(result, leading + chunks)


def _merged_chunks(x: Array, sizes: Sizes) -> dict[int, Sizes]:
    """Return chunks in which no block is thinner than the window."""
    chunks = dict(enumerate(x.chunks))
    for axis, size in enumerate(sizes):
        if size > 1 and x.numblocks[axis] > 1:
            if isnan(x.shape[axis]):
                raise ShapeError(
                    f"x has chunks of unknown size along axis {axis}, which the window spans; "
                    "find them first with compute_chunk_sizes()"
                )
            ends = [0]
            for end in accumulate(x.chunks[axis]):
                if min(end - ends[-1], x.shape[axis] - end) >= size or end == x.shape[axis]:
                    ends.append(end)
            chunks[axis] = tuple(stop - start for start, stop in pairwise(ends))
    if not prod(map(max, chunks.values())) > prod(x.chunksize):
        return chunks
    most = max(scaled(_BLOCK_BYTES) / x.itemsize, prod(x.chunksize) / 2)
    for axis, size in enumerate(sizes):  # outer axes first, which leaves the shards contiguous
        block_size = prod(map(max, chunks.values()))
        if size == 1 and block_size > most:
            step = max(int(max(chunks[axis]) * most / block_size), 1)
            chunks[axis] = split_chunks(chunks[axis], step)
    return chunks


def _halos(window: Window, axis: int, chunks: Sizes) -> Iterator[_Halo]:
    """Yield each block's halo. It lies in the next blocks, as none is thinner than the window."""
    before, after, last = window.before[axis], window.after[axis], len(chunks) - 1
    for block in range(len(chunks)):
        # At an edge of the array, a block holds all that a reflection there needs.
        wraps = window.mode == "wrap" and last > 0
        behind = before if block > 0 or wraps else 0
        ahead = after if block < last or wraps else 0
        previous, following = (block - 1) % len(chunks), (block + 1) % len(chunks)
        pieces: list[tuple[int, Range]] = [(block, None)]
        if behind:
            pieces.insert(0, (previous, (chunks[previous] - behind, chunks[previous])))
        if ahead:
            pieces.append((following, (0, ahead)))
        yield _Halo(pieces, behind, ahead)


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
