"""Going over a large array several times without holding it in between.

Dask computes a task once, and keeps the result until its last use. So each pass gets its own copy
of the tasks that make the array, under new names, and the copies wait for the pass before.
"""

from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from math import isnan, prod
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from xops._backends.dask.graphs import Graph, Index
from xops._backends.places import Array
from xops.spec import DomainError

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
        self.held = sum(map(bytes_of, arrays)) <= HELD_BYTES
        self._small = _small_arrays(arrays)
        self._passes: dict[int, tuple[str, dict[Any, Any]]] = {}
        self._kept: set[Any] = set()

    def block(self, array: Array, index: Index, number: int = 0, after: Any = None) -> Any:
        """A reference to a block in the pass of this `number`, not computed before `after` is.

        Pass 0 waits for nothing, so all graphs over the same arrays share it. Even that one is a
        copy, or else other uses, as in `x - median(x)`, would hold its blocks to the very end.
        """
        wanted = array.name, *index
        if self.held:
            return TaskRef(wanted)
        if number not in self._passes:
            self._passes[number] = tokenize(self.arrays, number and (number, self.graph.token)), {}
        token, names = self._passes[number]
        copied: set[Any] = set()
        for key in self._upstream(wanted, names, self._shared):
            if key in self._shared or key not in self._tasks:
                names[key] = key
                self._keep(key)
                continue
            task, names[key] = self._tasks[key], _renamed(key, token)
            copy = task.substitute(names, key=names[key])
            if after is not None and copied.isdisjoint(task.dependencies):
                # A cluster runs producers of data only as fast as their results are used.
                copy = Task(names[key], _second, after, copy, _data_producer=True)
            copied.add(key)
            self._add(key, names[key], copy)
        return TaskRef(names[wanted])

    @cached_property
    def _optimized(self) -> Any:
        """The arrays' graph as Dask would run it. Copies that wait can no longer be optimized."""
        whole = HighLevelGraph.merge(*(array.dask for array in self.arrays))
        keys = [array.__dask_keys__() for array in self.arrays]
        keys += [[*whole.layers[name].get_output_keys()] for name in self._small]
        annotated = any(layer.annotations for layer in whole.layers.values())
        # Fusing single tasks would lose the layers, and their annotations.
        with dask.config.set({"optimization.fuse.active": False} if annotated else {}):
            return da.optimize(whole, keys)

    @cached_property
    def _tasks(self) -> dict[Any, Any]:
        """Every task by its key. A future on a cluster has none."""
        return convert_legacy_graph(dict(self._optimized.items()))

    @cached_property
    def _annotations(self) -> dict[Any, dict[str, Any]]:
        layers = getattr(self._optimized, "layers", {}).values()
        return {key: layer.annotations for layer in layers if layer.annotations for key in layer}

    @cached_property
    def _shared(self) -> set[Any]:
        """The results that all passes use: in memory anyway, small, or not repeatable."""
        # Only the barrier of a P2P shuffle blocks fusion, and what follows it can run just once.
        barriers = {key for key, task in self._tasks.items() if task.block_fusion}
        return {
            key
            for key, task in self._tasks.items()
            if isinstance(task, DataNode)
            or (isinstance(key, tuple) and key[0] in self._small)
            or not barriers.isdisjoint(task.dependencies)
        }

    def _upstream(self, key: Any, seen: Container[Any], ends: Container[Any] = ()) -> Iterator[Any]:
        """`key` and all it needs, each after its own needs; the caller adds them to `seen`."""
        stack = [key]
        while stack:
            top = stack[-1]
            if top in seen:
                stack.pop()
                continue
            is_end = top in ends or top not in self._tasks
            needs = [] if is_end else [k for k in self._tasks[top].dependencies if k not in seen]
            if needs:
                stack += needs
            else:
                yield stack.pop()

    def _keep(self, key: Any) -> None:
        """Take in a shared task as it is, since Dask may fuse the original away."""
        for one in self._upstream(key, self._kept):
            self._kept.add(one)
            if one in self._tasks:
                self._add(one, one, self._tasks[one])

    def _add(self, old: Any, new: Any, task: Any) -> None:
        self.graph.tasks[new] = task
        for kind, value in self._annotations.get(old, {}).items():
            self.graph.annotations[kind][new] = value(old) if callable(value) else value


def reread(array: Array, among: Sequence[Array]) -> Array:
    """One of some arrays that are read together, and apart from their other uses if large."""
    graph = Graph(among, "reread", array)
    source = Source(graph, among)
    if source.held:
        return array
    for index in np.ndindex(array.numblocks):
        graph.output(index, _second, None, source.block(array, index))
    return graph.array(array.chunks, array._meta)


def bytes_of(array: Array) -> float:
    """An array's size. If that is unknown, it is judged by the blocks that the array comes from."""
    if not isnan(array.nbytes):
        return array.nbytes
    known = [size for _, size in _sizes([array], "chunksize")]
    return array.npartitions * max(known, default=0) or _UNTOLD_BYTES


def refuse_change(first: Any, again: Any) -> None:
    """Raise unless two passes found the same."""
    if first != again:
        raise DomainError(
            "the data changed between two reads; a large Dask array is computed once for each "
            "pass over it, so call persist() on one that does not always come out the same"
        )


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


def _renamed(key: Any, token: str) -> Any:
    return (f"{key[0]}-{token}", *key[1:]) if isinstance(key, tuple) else f"{key}-{token}"


def _second(first: Any, second: Any) -> Any:
    return second
