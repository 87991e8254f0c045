"""Graph clones: the tasks that make some blocks once more, under new keys."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from dask.task_spec import DataNode, GraphNode, Task
from dask.utils import key_split

from xops._backends.dask.compat import data_producer, is_p2p_barrier
from xops._backends.dask.graphs import wait_for

Tasks = Mapping[Any, GraphNode]

_recomputing: ContextVar[bool] = ContextVar("recomputing", default=False)


def is_recomputing() -> bool:
    """Return whether the running task repeats another, and so must have no effect, like a print."""
    return _recomputing.get()


class _Repeat(Task):
    """A task during which `is_recomputing`."""

    __slots__ = ()

    def __call__(self, values: Any = ()) -> Any:
        token = _recomputing.set(True)
        try:
            return super().__call__(values)
        finally:
            _recomputing.reset(token)


def as_repeat(task: GraphNode) -> Task:
    """Mark `task` as the repetition of another."""
    if task.data_producer:
        return data_producer(_Repeat, task.key, wait_for, None, task)
    return _Repeat(task.key, wait_for, None, task)


def clone_key(key: Any, token: str) -> Any:
    """Return the key of a task's clone."""
    return (f"{key[0]}-{token}", *key[1:]) if isinstance(key, tuple) else f"{key}-{token}"


def shared_keys(tasks: Tasks, arrays: Container[str]) -> set[Any]:
    """Return the keys never to clone: blocks of the named `arrays`, data, and what runs once."""
    barriers = {key for key, task in tasks.items() if is_p2p_barrier(task)}
    return {
        key
        for key, task in tasks.items()
        if isinstance(task, DataNode)
        or (isinstance(key, tuple) and key[0] in arrays)
        or not barriers.isdisjoint(task.dependencies)
        or key_split(key) == "empty_like"  # a template, whose values differ but do not matter
    }


def upstream(
    tasks: Tasks, keys: Iterable[Any], seen: set[Any], stop: Container[Any] = ()
) -> Iterator[Any]:
    """Yield `keys` and all that they need, dependencies first, and add them to `seen`.

    What is in `seen` or `stop`, or has no task, is passed over with all that lies behind it.
    """

    def is_new(key: Any) -> bool:
        return key not in seen and key not in stop and key in tasks

    stack = list(keys)
    while stack:
        if not is_new(stack[-1]):
            stack.pop()
        elif needed := list(filter(is_new, tasks[stack[-1]].dependencies)):
            stack += needed
        else:
            seen.add(stack[-1])
            yield stack.pop()


def clone_tasks(
    tasks: Tasks,
    requests: Iterable[tuple[Any, Any]],
    shared: Container[Any],
    rename: Callable[[Any], Any],
) -> dict[Any, GraphNode]:
    """Clone the requested keys and all that they need. Return the clones by their originals' keys.

    A request is a key, and None or a reference that its clones wait for. A task that several
    requests need waits only as the first says, since a later one may wait for this very task.
    """
    clones: dict[Any, GraphNode] = {}
    new_keys: dict[Any, Any] = {}
    seen: set[Any] = set()
    for wanted, after in requests:
        in_request: set[Any] = set()
        for key in upstream(tasks, [wanted], seen, shared):
            new_keys[key] = rename(key)
            clone = tasks[key].substitute(new_keys, key=new_keys[key])
            if after is not None and in_request.isdisjoint(tasks[key].dependencies):
                clone = data_producer(Task, new_keys[key], wait_for, after, clone)
            clones[key] = clone
            in_request.add(key)
    return clones
