"""A layer of tasks that is built by hand, with names that are readable and repeatable."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import dask.array as da
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from xops._backends.running import current_op


class Graph:
    """Tasks that end in one array, named `<op>-<step>-<token>`; `identity` makes the token."""

    def __init__(self, step: str, *identity: Any) -> None:
        self.op, self.token = current_op(), tokenize(current_op(), step, identity)
        self.name = f"{self.op}-{step}-{self.token}"
        self.tasks: dict[Any, Any] = {}
        self.counts: Counter[str] = Counter()

    def add(self, step: str, work: Callable[..., Any], *args: Any) -> TaskRef:
        """Add the next task of a step on the way."""
        self.counts[step] += 1
        key = f"{self.op}-{step}-{self.token}", self.counts[step] - 1
        self.tasks[key] = Task(key, work, *args)
        return TaskRef(key)

    def fresh_name(self, step: str) -> str:
        """A name for tasks that the caller numbers."""
        self.counts[step] += 1
        return f"{self.op}-{step}-{tokenize(self.token, self.counts[step])}"

    def block(self, index: tuple[int, ...], work: Callable[..., Any], *args: Any) -> None:
        """Add the task of one of the array's blocks."""
        key = self.name, *index
        self.tasks[key] = Task(key, work, *args)

    def array(self, chunks: Any, meta: Any, sources: Iterable[Any]) -> da.Array:
        """The array, whose tasks take blocks of `sources`."""
        layers = HighLevelGraph.from_collections(self.name, self.tasks, list(sources))
        return da.Array(layers, self.name, chunks, meta=meta)


def block_of(array: da.Array, index: tuple[int, ...]) -> TaskRef:
    """One block of `array`, as a task's argument."""
    return TaskRef((array.name, *index))
