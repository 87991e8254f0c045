"""Three ways to carry parcels from the tasks that send them to those that receive them.

Each adds a numbered group's tasks to a `Graph` and gives an inbox for every receiver: a node, to be
used as a task's argument, that yields the receiver's parcels in the order of their senders.
"""

import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.sizeof import sizeof
from dask.task_spec import GraphNode, List, Task, TaskRef

from xops._backends.dask import shards
from xops._backends.dask.graphs import Graph
from xops._backends.dask.settings import temporary_directory
from xops._backends.dask.shards import Shards
from xops._backends.dask.spill import FreshScratch, Scratch
from xops._backends.execution import Deferred

_FAN_IN = 4


class Sender(NamedTuple):
    """A task whose result is `Shards`."""

    result: TaskRef
    nbytes: float
    """About how much it sends; NaN if that is unknown."""
    to: Sequence[int]
    """The receivers that it may have a parcel for."""


def by_tasks(graph: Graph, group: int, senders: Sequence[Sender], count: int) -> list[GraphNode]:
    """A task for each parcel, so that a receiver depends only on those who send to it."""
    inboxes: list[list[Any]] = [[] for _ in range(count)]
    for n, sender in enumerate(senders):
        for to in sender.to:
            take, alone = (dict.get, sender.result, to), len(sender.to) == 1
            parcel = Task(None, *take) if alone else graph.add("parcel", (group, n, to), *take)
            inboxes[to].append(parcel)
    return [Task(None, _present, *inbox) for inbox in inboxes]


def _present(*items: Any) -> Iterator[Any]:
    return (parcel for parcel in items if parcel is not None)


def by_depot(
    graph: Graph, group: int, senders: Sequence[Sender], count: int, limit: int
) -> list[GraphNode]:
    """Through one machine: senders that exceed their share of `limit` write to scratch files."""
    key = f"{graph.op}-scratch-{graph.token}", group
    graph.tasks[key], scratch = FreshScratch(key, temporary_directory()), TaskRef(key)
    deposit = Deferred(_deposit, limit // len(senders))
    receipts = [
        graph.add("deposit", (group, n), deposit, scratch, sender.result)
        for n, sender in enumerate(senders)
    ]
    # Dask works through a task's inputs in no useful order, but through a tree branch by branch.
    # So neighbors run together, and release the blocks that they are both cut from.
    gathered = graph.tree("gather", (group,), _joined, [*map(List, receipts)], _FAN_IN)
    depot = graph.add("depot", (group,), _Depot, gathered)
    # Dask would run all receivers as soon as the depot is ready, ahead of the arrays that their
    # results are to meet. A turn is a task that needs nothing, and so runs in step with those.
    turns = [graph.add("turn", (group, n), int, n) for n in range(count)]
    # Depending on `scratch` keeps its files until the last receiver is done.
    return [Task(None, _Depot.collect, depot, turn, scratch) for turn in turns]


class _Receipt(NamedTuple):
    """Where a sender's parcels lie: in `kept`, or else at `starts` in a scratch file."""

    receivers: np.ndarray[Any, Any]
    starts: np.ndarray[Any, Any]
    kept: list[Any]
    file: tuple[Scratch, str] | None


def _deposit(share: int, scratch: Scratch, sent: Shards) -> _Receipt:
    receivers = np.fromiter(sent, np.int32)
    if not sent or sum(map(sizeof, sent.values())) <= share:
        return _Receipt(receivers, np.arange(len(sent)), list(sent.values()), None)
    name, starts = scratch.write(sent.values())
    return _Receipt(receivers, np.array(starts), [], (scratch, name))


def _joined(*lists: list[_Receipt]) -> list[_Receipt]:
    return [receipt for receipts in lists for receipt in receipts]


class _Depot:
    """All receipts, as a table that is sorted by receiver."""

    def __init__(self, receipts: list[_Receipt]) -> None:
        receivers = np.concatenate([receipt.receivers for receipt in receipts])
        order = np.argsort(receivers, kind="stable")
        counts = [len(receipt.receivers) for receipt in receipts]
        self.receivers = receivers[order]
        self.senders = np.repeat(np.arange(len(receipts), dtype=np.int32), counts)[order]
        self.starts = np.concatenate([receipt.starts for receipt in receipts])[order]
        self.stores = [(receipt.kept, receipt.file) for receipt in receipts]

    def collect(self, receiver: int, _: Scratch) -> Iterator[Any]:
        rows = slice(*np.searchsorted(self.receivers, np.array([receiver, receiver + 1], np.int32)))
        for sender, start in zip(self.senders[rows], self.starts[rows].tolist(), strict=True):
            kept, file = self.stores[sender]
            yield kept[start] if file is None else file[0].read(file[1], start)


def by_p2p(graph: Graph, group: int, senders: Sequence[Sender], count: int) -> list[GraphNode]:
    """Through a cluster's disks, as Dask's P2P rechunk of a grid of senders by receivers.

    It takes each row of the grid apart by slicing and joins the slices of each column, whatever
    their lengths. Calling the grid's dtype object keeps it from first merging rows.
    """
    name = f"{graph.op}-pack-{tokenize(graph.token, group)}"
    rows = {(name, n, 0): Task((name, n, 0), _Row, one.result) for n, one in enumerate(senders)}
    grid = da.Array(rows, name, ((1,) * len(senders), (count,)), dtype=object)
    columns = grid.rechunk((-1, 1), method="p2p")
    graph.tasks.update(columns.dask)
    return [Task(None, _unpack, TaskRef((columns.name, 0, n))) for n in range(count)]


class _Row:
    """A sender's row of the grid. Its slices are bytes, which P2P can weigh and store."""

    def __init__(self, sent: Shards) -> None:
        self.sent = sent

    def __sizeof__(self) -> int:
        return sum(map(sizeof, self.sent.values()))

    def __getitem__(self, cell: tuple[slice, slice]) -> np.ndarray[Any, Any]:
        stream = io.BytesIO()
        if (receiver := cell[1].start) in self.sent:
            shards.write(self.sent[receiver], stream)
        return np.frombuffer(stream.getvalue(), np.uint8)[:, None]


def _unpack(column: np.ndarray[Any, Any]) -> Iterator[Any]:
    stream = io.BytesIO(column.data)
    while stream.tell() < column.size:
        yield shards.read(stream)
