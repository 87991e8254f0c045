"""Task graphs built by hand, for the patterns that `blockwise` and `reduction` cannot express."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask.array as da
from dask import get_annotations
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from dask.utils import disable_gc

from xops._backends.places import Array
from xops._backends.running import current_op

Index = tuple[int, ...]


@contextmanager
def building() -> Iterator[None]:
    """Pause the garbage collector, whose sweeps over new tasks take as long as making them."""
    with disable_gc():
        yield


class Graph:
    """The tasks that make one Dask array from others.

    Each belongs to a step, and bears that step's name after the op's: "median-count".
    """

    def __init__(self, sources: Sequence[Array], *options: Any) -> None:
        """`sources` and `options` must decide the result, as they decide its name."""
        self.sources = sources
        self.op = current_op()
        self.token = tokenize(self.op, sources, options)
        self.name = f"{self.op}-{self.token}"
        self.tasks: dict[Any, Any] = {}
        self.annotations: dict[str, dict[Any, Any]] = defaultdict(dict)
        """For each kind of annotation, its value for the tasks that have their own."""

    def add(self, step: str, index: Index, work: Callable[..., Any], *args: Any) -> Any:
        """A reference to the result of `work(*args)`. Arguments may be such references."""
        return self._add((f"{self.op}-{step}-{self.token}", *index), work, args)

    def output(self, index: Index, work: Callable[..., Any], *args: Any) -> None:
        """Let `work(*args)` be a block of the result."""
        self._add((self.name, *index), work, args)

    def tree(
        self, step: str, index: Index, merge: Callable[..., Any], parts: Sequence[Any], fan_in: int
    ) -> Any:
        """A reference to all `parts` merged in order, by calls of `merge` on a few at a time."""
        level = 0
        while len(parts) > 1:
            parts = [
                self.add(step, (*index, level, start), merge, *parts[start : start + fan_in])
                for start in range(0, len(parts), fan_in)
            ]
            level += 1
        return parts[0]

    def barrier(self, step: str, index: Index, parts: Sequence[Any]) -> Any:
        """A reference that is ready once all `parts` are, and brings none of them together."""
        marks = [self.add(step, (*index, n), _forget, part) for n, part in enumerate(parts)]
        return self.add(step, index, _forget, *marks)

    def array(self, chunks: tuple[tuple[Any, ...], ...], meta: Array) -> Array:
        """The array whose blocks were given to `output`."""
        general = get_annotations()
        own = {
            kind: partial(_annotation, values, general.get(kind))
            for kind, values in self.annotations.items()
        }
        layer = MaterializedLayer(self.tasks, general | own)
        graph = HighLevelGraph.from_collections(self.name, layer, self.sources)
        return da.Array(graph, self.name, chunks, meta=meta)

    def _add(self, key: Any, work: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        self.tasks[key] = Task(key, work, *args)
        return TaskRef(key)


def _annotation(values: dict[Any, Any], general: Any, key: Any) -> Any:
    """Dask annotates whole layers, but lets the value be a function of the task's key."""
    value = values.get(key, general)
    return value(key) if callable(value) else value


def _forget(*parts: Any) -> None:
    pass
