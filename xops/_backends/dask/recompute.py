"""Going over a large array several times without holding it in between.

Dask computes a task once, and keeps the result until its last use. So each later pass gets a clone
of the tasks that make the array, which waits for the pass before.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial
from math import isnan
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.base import tokenize
from dask.core import istask
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, TaskRef

from xops._backends import tuning
from xops._backends.dask.clone import as_repeat, clone_key, clone_tasks, shared_keys, upstream
from xops._backends.dask.compat import array_sizes, materialize, optimize
from xops._backends.dask.graphs import Graph, Index, wait_for
from xops._backends.dask.streaming import Pass, Read, enable_streaming, take_block
from xops._backends.device import Array


class _Limits(NamedTuple):
    held: int
    """Arrays up to this many bytes are kept between passes, which spares computing them again."""
    shared: int
    """So are the small arrays that a large one is made from, such as a mean that was subtracted,
    up to this many bytes in all: each may have cost a pass of its own."""


_LIMITS = _Limits(held=256 * 2**20, shared=16 * 2**20)
_FORCED_LIMITS = {"always": _Limits(held=0, shared=32)}
# The size assumed for a block of unknown size: that of Dask's automatic chunks.
_UNKNOWN_BLOCK_BYTES = 128 * 2**20


def _limits() -> _Limits:
    return tuning.forced("recompute", _FORCED_LIMITS) or _LIMITS


class Source:
    """Arrays whose blocks the tasks of a graph ask for, in one pass or in several."""

    def __init__(self, graph: Graph, arrays: Sequence[Array]) -> None:
        self.graph, self.arrays = graph, arrays
        self.upstream = HighLevelGraph.merge(*(array.dask for array in arrays))
        self.small = _small_arrays(self.upstream)
        self.kept = {array.name for array in arrays if is_held(arrays) or is_in_memory(array)}
        self.kept.update(self.small)
        self._positions = {array.name: position for position, array in enumerate(arrays)}
        self._passes: dict[int, Pass] = {}

    def block(self, array: Array, index: Index, number: int = 0, after: Any = None) -> Any:
        """Return a reference to a block in pass `number`, to be read once `after` is ready.

        All passes and all other uses of the array see the same values, or the run fails. The price
        is that a cluster reads the block once, when it likes, and keeps it. Pass 0 must wait for
        nothing, since all graphs over the same arrays share it.
        """
        block = TaskRef((array.name, *index))
        if array.name in self.kept:
            return block
        in_pass = self._pass(number)
        key = f"read-{in_pass.token}", self._positions[array.name], *index
        turn = 0 if after is None else len(self.graph.tasks) + 1
        self.graph.tasks.setdefault(key, Read(key, take_block, block, after, turn, in_pass))
        return TaskRef(key)

    def cloned_block(self, array: Array, index: Index, number: int, after: Any) -> Any:
        """Return a reference to a block that every scheduler computes anew once `after` is ready.

        The caller must check that it equals the `block` of an earlier pass.
        """
        key = array.name, *index
        if array.name in self.kept:
            return TaskRef(key)
        token = self._pass(number).token
        self._clones.requests[token].append((key, after))
        return TaskRef(clone_key(key, token))

    def _pass(self, number: int) -> Pass:
        if number not in self._passes:
            enable_streaming()
            token = tokenize(self.arrays, number and (number, self.graph.token))
            self._passes[number] = Pass(len(self.upstream.layers), token, self.graph.op, self.small)
        return self._passes[number]

    @cached_property
    def _clones(self) -> "_Clones":
        clones = _Clones(self.upstream, self.arrays, self.small)
        self.graph.ancestors.update(self.small)
        self.graph.later.append(clones.tasks)
        for kind in clones.annotated:
            self.graph.annotations[kind] = partial(clones.annotations, kind)
        return clones


class _Clones:
    """The clones that a graph asks for. They are made when Dask first needs them."""

    def __init__(
        self, graph: HighLevelGraph, arrays: Sequence[Array], small: tuple[str, ...]
    ) -> None:
        self.graph, self.arrays, self.small = graph, arrays, set(small)
        self.annotated = {
            kind for layer in graph.layers.values() for kind in layer.annotations or ()
        }
        self.requests: dict[str, list[tuple[Any, Any]]] = defaultdict(list)
        """For the token of each pass, the arguments of `clone_tasks`."""

    def tasks(self) -> dict[Any, Any]:
        """Return the clones, and the shared tasks that Dask might otherwise fuse away."""
        return {key: task for key, (task, _) in self._tasks_and_originals.items()}

    def annotations(self, kind: str) -> dict[Any, Any]:
        """Return what each of the `tasks` inherits from its original, if anything."""
        values = {
            key: layer.annotations[kind]
            for layer in self._optimized.layers.values()
            if kind in (layer.annotations or ())
            for key in layer
        }
        return {
            key: values[original](original) if callable(values[original]) else values[original]
            for key, (_, original) in self._tasks_and_originals.items()
            if original in values
        }

    @cached_property
    def _tasks_and_originals(self) -> dict[Any, tuple[Any, Any]]:
        tasks = materialize(self._optimized)
        shared = shared_keys(tasks, self.small)
        added: dict[Any, tuple[Any, Any]] = {}
        for token, requests in self.requests.items():
            rename = partial(clone_key, token=token)
            clones = clone_tasks(tasks, requests, shared, rename)
            added |= {rename(key): (as_repeat(clone), key) for key, clone in clones.items()}
            for key in {key for key, _ in requests} - clones.keys():
                added[rename(key)] = Alias(rename(key), key), None
        used = {key for task, _ in added.values() for key in task.dependencies} & shared
        small = {key for key in shared if isinstance(key, tuple) and key[0] in self.small}
        return added | {key: (tasks[key], key) for key in upstream(tasks, used, set(), small)}

    @cached_property
    def _optimized(self) -> Any:
        """The arrays' graph as Dask would run it. Clones that wait can no longer be optimized."""
        keys = [array.__dask_keys__() for array in self.arrays]
        keys += [[*self.graph.layers[name].get_output_keys()] for name in self.small]
        # Fusing single tasks would lose the layers, and their annotations.
        with dask.config.set({"optimization.fuse.active": False} if self.annotated else {}):
            return optimize(self.graph, keys)


def stream(array: Array, among: Sequence[Array]) -> Array:
    """Return one of some arrays that are read together, as pass 0 of their `Source`."""
    if is_held(among):
        return array
    graph = Graph(among, "stream", array)
    source = Source(graph, among)
    for index in np.ndindex(array.numblocks):
        graph.output(index, wait_for, None, source.block(array, index))
    return graph.array(array.chunks, array._meta)


def is_held(arrays: Sequence[Array]) -> bool:
    """Return whether `arrays` are known to be small enough to keep from one pass to the next."""
    return sum(array.nbytes for array in arrays) <= _limits().held


def estimate_nbytes(array: Array) -> float:
    """Return the size of `array`, counting blocks of unknown size as large."""
    return array.npartitions * _UNKNOWN_BLOCK_BYTES if isnan(array.nbytes) else array.nbytes


def is_in_memory(array: Array) -> bool:
    """Return whether the blocks of `array` are data or futures, as after `persist`."""
    layers = list(array.dask.layers.values())
    if len(layers) > 1 or not layers[0].is_materialized():
        return False
    return not istask(array.dask.get((array.name, *[0] * array.ndim)))


def _small_arrays(graph: HighLevelGraph) -> tuple[str, ...]:
    names, room = [], _limits().shared
    for size, name in sorted(array_sizes(graph)):
        room -= size
        if room >= 0:
            names.append(name)
    return tuple(names)
