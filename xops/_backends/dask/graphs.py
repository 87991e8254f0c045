"""Task graphs built by hand, for the patterns that `blockwise` and `reduction` cannot express."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import dask.array.core as da
from dask import get_annotations
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef

from xops._backends.dask.compat import disable_gc
from xops._backends.device import Array
from xops._backends.execution import current_op

Index = tuple[int, ...]
"""The position of a block in its array."""

building = disable_gc
"""Pause the garbage collector, whose sweeps over new tasks take as long as making them."""

# How many results a node of a tree combines. More would hold more at once.
FAN_IN = 4


class Graph:
    """The tasks that make one Dask array from others.

    Each belongs to a step, and bears that step's name after the op's: "median-count".
    """

    def __init__(self, sources: Sequence[Array], *options: Any) -> None:
        """Start a graph. `sources` and `options` must decide the result, as they name it."""
        self.sources = sources
        self.op = current_op()
        # An array keeps its name when its unknown sizes are found.
        names = [f"{source.name}{source.shape}" for source in sources]
        self.token = tokenize(self.op, names, options)
        self.name = f"{self.op}-{self.token}"
        self.tasks: dict[Any, Any] = {}
        self.later: list[Callable[[], dict[Any, Any]]] = []
        """Functions that make more tasks, when Dask first asks for any."""
        self.annotations: dict[str, Callable[[], dict[Any, Any]]] = {}
        """For each kind of annotation, a function for the values of tasks that have their own."""
        self.ancestors: set[str] = set()
        """The arrays upstream of the sources that tasks refer to. Dask must not fuse them away."""

    def add(self, step: str, index: Index, function: Callable[..., Any], *args: Any) -> Any:
        """Add the task `function(*args)` and return its reference. Arguments may be references."""
        key = f"{self.op}-{step}-{self.token}", *index
        self.tasks[key] = Task(key, function, *args)
        return TaskRef(key)

    def output(self, index: Index, function: Callable[..., Any], *args: Any) -> None:
        """Add the task `function(*args)` as a block of the result."""
        key = self.name, *index
        self.tasks[key] = Task(key, function, *args)

    def tree(
        self,
        step: str,
        index: Index,
        combine: Callable[..., Any],
        parts: Sequence[Any],
        fan_in: int = FAN_IN,
    ) -> Any:
        """Add a tree of tasks that `combine` all `parts` in order, and return its root."""
        level = 0
        while len(parts) > 1:
            parts = [
                self.add(step, (*index, level, start), combine, *parts[start : start + fan_in])
                for start in range(0, len(parts), fan_in)
            ]
            level += 1
        return parts[0]

    def barrier(self, step: str, index: Index, parts: Sequence[Any]) -> Any:
        """Return a reference that is ready once all `parts` are, without moving any of them."""
        marks = [self.add(step, (*index, n), _discard, part) for n, part in enumerate(parts)]
        return self.add(step, index, _discard, *marks)

    def array(self, chunks: tuple[tuple[Any, ...], ...], meta: Array) -> Array:
        """Return the array whose blocks were given to `output`."""
        general = get_annotations()
        by_task = {
            kind: partial(_annotation, LazyMapping({}, [make]), general.get(kind))
            for kind, make in self.annotations.items()
        }
        tasks = LazyMapping(self.tasks, self.later) if self.later else self.tasks
        layer = MaterializedLayer(tasks, general | by_task)
        graph = HighLevelGraph.from_collections(self.name, layer, self.sources)
        graph.dependencies[self.name] |= self.ancestors
        return da.Array(graph, self.name, chunks, meta=meta)


class LazyMapping(Mapping[Any, Any]):
    """Entries of which some are made on first use, as the tasks of Dask's own layers are."""

    def __init__(self, ready: dict[Any, Any], makers: list[Callable[[], dict[Any, Any]]]) -> None:
        self.ready, self.makers = ready, makers

    @cached_property
    @building()
    def _entries(self) -> dict[Any, Any]:
        return self.ready | {key: value for make in self.makers for key, value in make().items()}

    def __getitem__(self, key: Any) -> Any:
        return self._entries[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> Any:
        return dict, (self._entries,)


def wait_for(first: Any, value: Any) -> Any:
    """Return `value`. As a task, this waits for `first`."""
    return value


def _annotation(values: Mapping[Any, Any], general: Any, key: Any) -> Any:
    """Return one task's annotation. Dask annotates whole layers, but takes a function of keys."""
    value = values.get(key, general)
    return value(key) if callable(value) else value


def _discard(*parts: Any) -> None:
    pass
