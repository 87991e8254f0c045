"""Task graphs built by hand, for the patterns that `blockwise` and `reduction` cannot express."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import dask.array as da
from dask import get_annotations
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from dask.utils import disable_gc

from xops._backends.device import Array
from xops._backends.execution import current_op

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
        # An array keeps its name when its unknown sizes are found.
        self.token = tokenize(self.op, [f"{one.name}{one.shape}" for one in sources], options)
        self.name = f"{self.op}-{self.token}"
        self.tasks: dict[Any, Any] = {}
        self.later: list[Callable[[], dict[Any, Any]]] = []
        """Functions that make more tasks, when Dask first asks for any."""
        self.annotations: dict[str, Callable[[], dict[Any, Any]]] = {}
        """For each kind of annotation, a function for the values of tasks that have their own."""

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
            kind: partial(_annotation, _Unfinished({}, [make]), general.get(kind))
            for kind, make in self.annotations.items()
        }
        tasks = _Unfinished(self.tasks, self.later) if self.later else self.tasks
        layer = MaterializedLayer(tasks, general | own)
        graph = HighLevelGraph.from_collections(self.name, layer, self.sources)
        return da.Array(graph, self.name, chunks, meta=meta)

    def _add(self, key: Any, work: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        self.tasks[key] = Task(key, work, *args)
        return TaskRef(key)


class _Unfinished(Mapping[Any, Any]):
    """Entries of which some are made on first use, as the tasks of Dask's own layers are."""

    def __init__(self, made: dict[Any, Any], later: list[Callable[[], dict[Any, Any]]]) -> None:
        self.made, self.later = made, later

    @cached_property
    @building()
    def _entries(self) -> dict[Any, Any]:
        return self.made | {key: one for make in self.later for key, one in make().items()}

    def __getitem__(self, key: Any) -> Any:
        return self._entries[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> Any:
        return dict, (self._entries,)


def wait_for(first: Any, value: Any) -> Any:
    """`value`, in a task that waits for `first`."""
    return value


def _annotation(values: Mapping[Any, Any], general: Any, key: Any) -> Any:
    """Dask annotates whole layers, but lets the value be a function of the task's key."""
    value = values.get(key, general)
    return value(key) if callable(value) else value


def _forget(*parts: Any) -> None:
    pass
