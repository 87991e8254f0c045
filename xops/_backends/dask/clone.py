"""Copies of the tasks that make some arrays, under new names."""

from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import dask
import dask.array as da
from dask._task_spec import convert_legacy_graph
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from xops._backends.dask.blockwise import Unfused
from xops._backends.dask.graphs import wait_for
from xops._backends.device import Array


class Request(NamedTuple):
    """A block, with all that it needs, once more for each `token`."""

    key: Any
    token: str
    after: Any
    """A reference to what the copies wait for, or None."""


def renamed(key: Any, token: str) -> Any:
    """The key of a task's copy."""
    return (f"{key[0]}-{token}", *key[1:]) if isinstance(key, tuple) else f"{key}-{token}"


class Copies:
    """The tasks that `requests` ask for. Those of the arrays named in `shared` are not copied."""

    def __init__(self, arrays: Sequence[Array], shared: set[str]) -> None:
        self.whole = HighLevelGraph.merge(*(array.dask for array in arrays))
        self.arrays, self.shared = arrays, shared
        self.annotated = {
            kind for one in self.whole.layers.values() for kind in one.annotations or ()
        }
        self.requests: list[Request] = []

    def tasks(self) -> dict[Any, Any]:
        """The copies, and the shared tasks as they are, since Dask may fuse those away."""
        return {key: task for key, (task, _) in self._made.items()}

    def annotations(self, kind: str) -> dict[Any, Any]:
        """What each of the `tasks` inherits from its original, if anything."""
        layers = (one for one in self._optimized.layers.values() if kind in (one.annotations or ()))
        values = {key: layer.annotations[kind] for layer in layers for key in layer}
        return {
            key: values[old](old) if callable(values[old]) else values[old]
            for key, (_, old) in self._made.items()
            if old in values
        }

    @cached_property
    def _made(self) -> dict[Any, tuple[Any, Any]]:
        """By its key, each task and the key of its original."""
        made: dict[Any, tuple[Any, Any]] = {}
        passes: dict[str, dict[Any, Any]] = {}
        for wanted, token, after in self.requests:
            names = passes.setdefault(token, {})
            copied: set[Any] = set()
            for key in self._upstream(wanted, names, self._shared):
                if key in self._shared or key not in self._tasks:
                    names[key] = key
                    continue
                task, names[key] = self._tasks[key], renamed(key, token)
                copy = task.substitute(names, key=names[key])
                if after is not None and copied.isdisjoint(task.dependencies):
                    copy = _waiting(names[key], after, copy)
                made[names[key]] = copy, key
                copied.add(key)
            # Only the first request counts, since a later one may wait for this very block.
            if names[wanted] == wanted and (new := renamed(wanted, token)) not in made:
                made[new] = _waiting(new, after, TaskRef(wanted)), None
        kept: set[Any] = set()
        for key in (old for names in passes.values() for old, new in names.items() if old == new):
            for one in self._upstream(key, kept):
                kept.add(one)
        return made | {key: (self._tasks[key], key) for key in kept if key in self._tasks}

    @cached_property
    def _optimized(self) -> Any:
        """The arrays' graph as Dask would run it. Copies that wait can no longer be optimized."""
        keys = [array.__dask_keys__() for array in self.arrays]
        keys += [[*self.whole.layers[name].get_output_keys()] for name in self.shared]
        # Fusing single tasks would lose the layers, and their annotations.
        with dask.config.set({"optimization.fuse.active": False} if self.annotated else {}):
            return da.optimize(self.whole, keys)

    @cached_property
    def _tasks(self) -> dict[Any, Any]:
        """Every task by its key. A future on a cluster has none."""
        return convert_legacy_graph(dict(self._optimized.items()))

    @cached_property
    def _shared(self) -> set[Any]:
        """The results that all passes use: in memory anyway, small, or not repeatable."""
        # The barrier of a P2P shuffle blocks fusion, and what follows it can run just once.
        barriers = {
            key
            for key, task in self._tasks.items()
            if task.block_fusion and not isinstance(task, Unfused)
        }
        return {
            key
            for key, task in self._tasks.items()
            if isinstance(task, DataNode)
            or (isinstance(key, tuple) and key[0] in self.shared)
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


def _waiting(key: Any, after: Any, node: Any) -> Task:
    # A cluster runs producers of data only as fast as their results are used.
    return Task(key, wait_for, after, node, _data_producer=True)
