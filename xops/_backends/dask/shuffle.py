"""Moving data between blocks within `xops.memory-limit`, by the cheapest carrier that can."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dask.task_spec import GraphNode

from xops._backends.dask.graphs import Graph
from xops._backends.dask.settings import holding_limit, on_cluster
from xops._backends.dask.shuffle_methods import Sender, by_depot, by_p2p, by_tasks
from xops._backends.device import Array

# Parcels that may have a task each: so many in any case, and so many more for each block. Such
# tasks need no barrier, but their number grows with the square of the blocks'.
_FREE_TASKS = 1024
_TASKS_PER_BLOCK = 8


class Shuffle(Graph):
    """A graph in which blocks send each other parcels, in `groups` that share none."""

    def __init__(self, sources: Sequence[Array], *options: Any, groups: int) -> None:
        self.cluster = on_cluster()
        self.limit = holding_limit() // min(groups, 2)  # one group fills while another drains
        super().__init__(sources, *options, self.cluster, self.limit)

    def connect(self, group: int, senders: Sequence[Sender], count: int) -> list[GraphNode]:
        """An inbox for each of a group's `count` receivers.

        As a task's argument, it is an iterator over that receiver's parcels, in their senders'
        order. A parcel on disk is read only when the iterator reaches it.
        """
        if min(len(senders), count) <= 1 or self._suits_tasks(senders, count):
            return by_tasks(self, group, senders, count)
        if self.cluster:
            return by_p2p(self, group, senders, count)
        return by_depot(self, group, senders, count, self.limit)

    def _suits_tasks(self, senders: Sequence[Sender], count: int) -> bool:
        parcels = sum(len(sender.to) for sender in senders)
        if parcels > _FREE_TASKS + _TASKS_PER_BLOCK * (len(senders) + count):
            return False
        if parcels == len(senders) * count and not self.cluster:
            return False  # it is a barrier either way, and the depot's tasks are fewer
        # Any plan holds a block or two, whatever the limit.
        allowed = max(self.limit, 2 * max(sender.nbytes for sender in senders))
        return _most_waiting(senders, count) <= allowed


def _most_waiting(senders: Sequence[Sender], count: int) -> float:
    """The most bytes in transit, if receivers run in order and senders when first needed."""
    change = [0.0] * count
    for _, nbytes, to in senders:
        if len(to):
            change[min(to)] += nbytes
            for receiver in to:
                change[receiver] -= nbytes / len(to)
    return np.cumsum(change).max()
