"""Going over a large array several times without holding it in between.

Dask computes a task once, and keeps the result until its last use. So each pass gets its own copy
of the tasks that make the array, under new names, and the copies wait for the pass before.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from math import isnan, prod
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.core import istask
from dask.task_spec import TaskRef

from xops._backends.dask.clone import Copies, Request, renamed
from xops._backends.dask.graphs import Graph, Index, wait_for
from xops._backends.device import Array

# Arrays up to this many bytes are held between passes, which spares computing them again.
HELD_BYTES = 256 * 2**20
# So are the small arrays that a large one is made from, such as a mean that was subtracted, up to
# this many bytes in all: each may have cost a pass of its own.
SHARED_BYTES = 16 * 2**20
# The size assumed for an array of which nothing is known.
_UNTOLD_BYTES = 2**32


class Source:
    """Arrays whose blocks the tasks of a graph ask for, in one pass or in several."""

    def __init__(self, graph: Graph, arrays: Sequence[Array]) -> None:
        self.graph, self.arrays = graph, arrays
        self.held = is_held(arrays)
        self._tokens: dict[int, str] = {}

    def block(self, array: Array, index: Index, number: int = 0, after: Any = None) -> Any:
        """A reference to a block in the pass of this `number`, not computed before `after` is.

        Pass 0 waits for nothing, so all graphs over the same arrays share it. Even that one is a
        copy, or else other uses, as in `x - median(x)`, would hold its blocks to the very end.
        """
        wanted = array.name, *index
        if self.held or array.name in self._in_memory or array.name in self._copies.shared:
            return TaskRef(wanted)
        if number not in self._tokens:
            self._tokens[number] = tokenize(self.arrays, number and (number, self.graph.token))
        self._copies.requests.append(Request(wanted, self._tokens[number], after))
        return TaskRef(renamed(wanted, self._tokens[number]))

    @cached_property
    def _in_memory(self) -> set[str]:
        return {array.name for array in self.arrays if is_in_memory(array)}

    @cached_property
    def _copies(self) -> Copies:
        copies = Copies(self.arrays, _small_arrays(self.arrays))
        self.graph.later.append(copies.tasks)
        for kind in copies.annotated:
            self.graph.annotations[kind] = partial(copies.annotations, kind)
        return copies


def recompute(array: Array, among: Sequence[Array]) -> Array:
    """One of some arrays that are read together, and apart from their other uses if large."""
    graph = Graph(among, "reread", array)
    source = Source(graph, among)
    if source.held:
        return array
    for index in np.ndindex(array.numblocks):
        graph.output(index, wait_for, None, source.block(array, index))
    return graph.array(array.chunks, array._meta)


def is_held(arrays: Sequence[Array]) -> bool:
    """Whether these are small enough to be kept from one pass to the next."""
    return sum(map(estimate_nbytes, arrays)) <= HELD_BYTES


def estimate_nbytes(array: Array) -> float:
    """An array's size. If that is unknown, it is judged by the blocks that the array comes from."""
    if not isnan(array.nbytes):
        return array.nbytes
    known = [size for _, size in _sizes([array], "chunksize")]
    return array.npartitions * max(known, default=0) or _UNTOLD_BYTES


def is_in_memory(array: Array) -> bool:
    """Whether the blocks are data or futures, as after `persist`."""
    graph, first = array.dask, (array.name, *[0] * array.ndim)
    if len(graph.layers) > 1 or not all(one.is_materialized() for one in graph.layers.values()):
        return False
    return not istask(graph.get(first))


def _sizes(arrays: Sequence[Array], extent: str) -> Iterator[tuple[str, int]]:
    """For each array on the way to `arrays`, the bytes in its "shape" or "chunksize", if known."""
    layers = {name: layer for array in arrays for name, layer in array.dask.layers.items()}
    for name, layer in layers.items():
        notes = layer.collection_annotations or {}
        if extent in notes and not isnan(count := prod(notes[extent])):
            yield name, count * notes["dtype"].itemsize


def _small_arrays(arrays: Sequence[Array]) -> set[str]:
    names, total = set(), 0
    for size, name in sorted((size, name) for name, size in _sizes(arrays, "shape")):
        total += size
        if total <= SHARED_BYTES:
            names.add(name)
    return names
