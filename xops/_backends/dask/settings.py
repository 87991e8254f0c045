"""What Dask's configuration says, and whether a cluster is at work."""

import sys
from contextlib import suppress

import dask
from dask.utils import parse_bytes

from xops._backends.cpu.memory import machine_memory
from xops.spec import DomainError

# The most that an op holds in a cluster's memory. Its workers may be far smaller than this machine.
_CLUSTER_LIMIT = 2**28
# Scheduling a task costs about as much as copying a megabyte. So smaller blocks than this share
# their tasks; a larger value would leave threads idle on small arrays.
TASK_BYTES = 4 * 2**20


def memory_limit() -> int:
    """`xops.memory-limit`: the bytes that an op may hold because they must change places."""
    given = dask.config.get("xops.memory-limit", None)
    if given is None:
        return machine_memory() // 4
    with suppress(AttributeError, OverflowError, ValueError):
        if (limit := parse_bytes(given)) >= 0:
            return limit
    raise DomainError(
        f"the Dask setting xops.memory-limit is {given!r}; it must be a size such as '2 GB'"
    )


def holding_limit() -> int:
    """`memory_limit`, and no more than a worker can be trusted to have."""
    return min(memory_limit(), _CLUSTER_LIMIT) if on_cluster() else memory_limit()


def task_bytes() -> int:
    """How much a task takes on in small blocks."""
    return min(TASK_BYTES, memory_limit())


def temporary_directory() -> str | None:
    """Where scratch files go; None stands for the system's choice."""
    return dask.config.get("temporary-directory", None)


def on_cluster() -> bool:
    """Whether a `distributed.Client` is set to compute what is built now."""
    scheduler = dask.config.get("scheduler", None)
    return scheduler in ("dask.distributed", "distributed") or hasattr(scheduler, "scheduler_info")


def in_worker() -> bool:
    """Whether this thread runs a task for a cluster."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_worker() is not None
    return False
