"""`dynamic_partition`: the rows of one array, dealt out by their ids."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from xops._backends.device import HOST, Array, DeviceContext, context_of, has_values
from xops._core import Input, Op, primitive
from xops._ops.routing import checks
from xops._primitives.scatter.portable import count_ids, splitter
from xops.spec import ArraySpec, DomainError, options
from xops.spec.dtypes import ANY, INTEGER
from xops.spec.shapes import Shape

# About what an empty output costs, with the bookkeeping on the way to it.
_BYTES_PER_OUTPUT = 1024


@dataclass(frozen=True)
class PartitionPlan:
    """What shapes, dtypes and options decide about a partition."""

    count: int
    row: Shape
    dtype: str
    limit: checks.Limit


def plan_partition(data: ArraySpec, partitions: ArraySpec, num_partitions: Any) -> PartitionPlan:
    """Check that the ids fit the data, and that so many outputs can exist."""
    row = checks.row_shape("data", data, "partitions", partitions)
    count = options.count("num_partitions", num_partitions, 1)
    if count > (most := HOST.memory // _BYTES_PER_OUTPUT):
        raise DomainError(f"num_partitions is {count}; memory holds at most {most} arrays")
    limit = checks.option_limit("partitions", "num_partitions", count)
    return PartitionPlan(count, row, data.dtype, limit)


@primitive(dask=".on_dask.partitioning", jax=".on_jax")
def partition(
    ctx: DeviceContext, plan: PartitionPlan, result: list[ArraySpec], data: Array, partitions: Array
) -> list[Array]:
    """Split the rows, and explain an id that belongs to no output."""
    if ctx is not HOST and context_of(partitions) is HOST:  # the move may narrow a bad id
        checks.check("partitions", partitions, plan.limit)
    return stage_partition(ctx, plan, result, data, partitions)(data, partitions)


def stage_partition(
    ctx: DeviceContext, plan: PartitionPlan, result: list[ArraySpec], data: Array, partitions: Array
) -> Callable[[Array, Array], list[Array]]:
    """The partition of any arrays like these."""
    split = splitter(ctx, data, partitions, plan.count)

    def staged(data: Array, partitions: Array) -> list[Array]:
        parts = split(data, partitions)
        if parts is None:
            checks.search("partitions", partitions, plan.limit)
        assert parts is not None
        return parts

    return staged


def read_partition(
    plan: PartitionPlan, result: list[ArraySpec], data: Any, partitions: Any
) -> list[ArraySpec]:
    """Check the ids if they are at hand; they give the outputs' lengths."""
    if not has_values(partitions):
        return result
    checks.check("partitions", partitions, plan.limit)
    sizes = count_ids(context_of(partitions), partitions, plan.count)
    return [ArraySpec((size, *plan.row), result[0].dtype) for size in sizes]


def _specialize(ctx: DeviceContext, plan: PartitionPlan, result: Any, **arrays: Any) -> Any:
    if ctx is HOST:
        return stage_partition(ctx, plan, result, **arrays)
    return partial(partition, ctx, plan, result)


PARTITION = Op(
    name="dynamic_partition",
    inputs={
        "data": Input(ANY, masked=False, keeps_unit=True),
        "partitions": Input(INTEGER, index_like=True, masked=False),
    },
    plan=plan_partition,
    outputs=lambda plan: [ArraySpec((None, *plan.row), plan.dtype)] * plan.count,
    specialize=_specialize,
    dims=None,
    check_values=read_partition,
)


@PARTITION.public
def dynamic_partition(data: Array, partitions: Array, num_partitions: int) -> list[Array]:
    """Deal out the rows of `data`: output `k` is `data[partitions == k]`.

    Args:
        data: An array whose shape is that of `partitions`, then the shape of a row.
        partitions: An integer array of any rank, with values in `[0, num_partitions)`.
        num_partitions: The number of outputs.

    Returns:
        A list of arrays of shape `(count, *row)`, with the rows in row-major order.
    """
    return PARTITION.call(locals())
