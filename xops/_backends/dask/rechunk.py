"""Rechunking in one read and in bounded memory, on any scheduler."""

from collections.abc import Iterable, Iterator
from itertools import product
from math import isnan, prod
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
from dask.array.rechunk import old_to_new
from dask.task_spec import TaskRef

from xops._backends.dask.blocks import concatenate_blocks
from xops._backends.dask.shards import Shards
from xops._backends.dask.shuffle import Shuffle
from xops._backends.dask.shuffle_methods import Sender
from xops._backends.device import Array
from xops._backends.execution import Deferred

Chunks: TypeAlias = tuple[tuple[Any, ...], ...]


class _Span(NamedTuple):
    """Old and new blocks along one axis, which share data with no others."""

    cuts: dict[int, list[tuple[int, slice]]]
    """For each old block its slices, each with its new block's position in `pieces`."""
    pieces: dict[int, int]
    """For each new block, how many slices it is made of."""


def rechunk(x: da.Array, chunks: Chunks) -> da.Array:
    """`x` in other chunks. An axis of unknown sizes stays as it is, or becomes one block."""
    if tuple(map(len, chunks)) == x.numblocks and all(map(_same, x.chunks, chunks)):
        return x
    spans = [list(_spans(old, new)) for old, new in zip(x.chunks, chunks, strict=True)]
    graph = Shuffle([x], "rechunk", chunks, groups=prod(map(len, spans)))
    receive = Deferred(_received)
    for number, group in enumerate(product(*spans)):
        grid = tuple(len(span.pieces) for span in group)
        if prod(grid) == 1:  # whole blocks become one, so that nothing need be cut or carried
            index, pieces = zip(*(next(iter(span.pieces.items())) for span in group), strict=True)
            blocks = (TaskRef((x.name, *old)) for old in product(*(span.cuts for span in group)))
            graph.output(index, concatenate_blocks, pieces, *blocks)
            continue
        senders = [
            _sender(graph, x, index, group, grid) for index in product(*(s.cuts for s in group))
        ]
        inboxes = graph.connect(number, senders, prod(grid))
        for inbox, new in zip(inboxes, product(*(s.pieces.items() for s in group)), strict=True):
            index, pieces = zip(*new, strict=True)
            graph.output(index, receive, pieces, inbox)
    return graph.array(chunks, x._meta)


def _same(old: tuple[Any, ...], new: tuple[Any, ...]) -> bool:
    return isnan(sum(old)) or old == tuple(new)


def _spans(old: tuple[Any, ...], new: tuple[Any, ...]) -> Iterator[_Span]:
    if len(new) == 1:
        recipes = [[(block, slice(None)) for block in range(len(old))]]
    elif _same(old, new):
        recipes = [[(block, slice(None))] for block in range(len(old))]
    else:
        (recipes,) = old_to_new((old,), (new,))
    span = _Span({}, {})
    for block, recipe in enumerate(recipes):
        if span.cuts and recipe[0][0] not in span.cuts:
            yield span
            span = _Span({}, {})
        for source, part in recipe:
            span.cuts.setdefault(source, []).append((len(span.pieces), part))
        span.pieces[block] = len(recipe)
    yield span


def _sender(
    graph: Shuffle,
    x: da.Array,
    index: tuple[int, ...],
    group: tuple[_Span, ...],
    grid: tuple[int, ...],
) -> Sender:
    cuts = [span.cuts[block] for span, block in zip(group, index, strict=True)]
    nbytes = x.itemsize * prod(sizes[block] for sizes, block in zip(x.chunks, index, strict=True))
    reaches_all = tuple(map(len, cuts)) == grid
    to = range(prod(grid)) if reaches_all else list(_slices(cuts, grid))
    split = graph.add("split", index, _split, TaskRef((x.name, *index)), cuts, grid)
    return Sender(split, nbytes, to)


def _slices(cuts: list[list[tuple[int, slice]]], grid: tuple[int, ...]) -> dict[int, Any]:
    """The part of an old block that goes to each new one, by its row-major number in `grid`."""
    found: dict[int, Any] = {0: ()}
    for axis, size in zip(cuts, grid, strict=True):
        found = {n * size + at: (*key, part) for n, key in found.items() for at, part in axis}
    return found


def _split(block: Array, cuts: list[list[tuple[int, slice]]], grid: tuple[int, ...]) -> Shards:
    return {receiver: block[key] for receiver, key in _slices(cuts, grid).items()}


def _received(pieces: tuple[int, ...], parcels: Iterable[Array]) -> Array:
    return concatenate_blocks(pieces, *parcels)
