"""A task for each block, which Dask merges with the blockwise steps before and after it."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import dask.array as da
from dask.task_spec import Task

from xops._backends.dask.settings import task_bytes


class Unfused(Task):
    """A task that Dask does not fuse with the one that it depends on.

    Fusing two tasks leaves two, the pair and an alias of it, even if the first was only data.
    """

    __slots__ = ()
    block_fusion = True


def has_small_blocks(arrays: Sequence[da.Array]) -> bool:
    """Whether a block of each, taken together, is less than a task's fill."""
    return sum(prod(one.chunksize) * one.itemsize for one in arrays) < task_bytes()


def blockwise(
    work: Callable[..., Any], axes: Sequence[int], *args: Any, **options: Any
) -> da.Array:
    """`dask.array.blockwise`, with no more than one task for a small block."""
    result = da.blockwise(work, axes, *args, **options)
    if has_small_blocks([one for one in args if isinstance(one, da.Array)]):
        layer = result.dask.layers[result.name]
        layer.task = Unfused(layer.task.key, layer.task.func, *layer.task.args)
    return result
