"""`dynamic_partition`: the rows of one array, split by their ids."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xops._backends.device import HOST, Array, DeviceContext, context_of, has_values
from xops._core import Input, Op
from xops._primitives.scatter.checks import Limit, option_limit, row_shape
from xops._primitives.scatter.portable import count_ids, flatten, split_rows
from xops.spec import ArraySpec, DomainError, options
from xops.spec.dtypes import ANY, INTEGER
from xops.spec.shapes import Shape
from xops.spec.typing import ArrayLike, ArrayT, NumPyLike

# About what an empty output costs, with the bookkeeping on the way to it.
_BYTES_PER_OUTPUT = 1024


@dataclass(frozen=True)
class _Plan:
    """What shapes, dtypes and options decide about a partition."""

    limit: Limit
    row: Shape
    dtype: str


def _make_plan(data: ArraySpec, partitions: ArraySpec, num_partitions: Any) -> _Plan:
    """Check that the ids fit the data, and that so many outputs can exist."""
    row = row_shape("data", data.shape, "partitions", partitions.shape)
    count = options.count("num_partitions", num_partitions, 1)
    if count > (most := HOST.memory // _BYTES_PER_OUTPUT):
        raise DomainError(f"num_partitions is {count}; memory holds at most {most} arrays")
    return _Plan(option_limit("partitions", "num_partitions", count), row, data.dtype)


def _specialize(
    ctx: DeviceContext, plan: _Plan, result: list[ArraySpec], data: Array, partitions: Array
) -> Callable[[Array, Array], list[Array]]:
    """Return the function of `data` and `partitions` that gives the outputs."""
    return lambda data, partitions: split_rows(ctx, data, partitions, plan.limit)


def _check_values(
    plan: _Plan, result: list[ArraySpec], data: Any, partitions: Any
) -> list[ArraySpec]:
    """Check the ids if they are at hand. They give the outputs' lengths."""
    if not has_values(partitions):
        return result
    plan.limit.check(partitions)
    ctx = context_of(partitions)
    sizes = count_ids(ctx, flatten(ctx, [partitions]), plan.limit.stop)
    return [ArraySpec((size, *plan.row), result[0].dtype) for size in sizes]


PARTITION = Op(
    name="dynamic_partition",
    inputs={
        "data": Input(ANY, masked=False, keeps_unit=True),
        "partitions": Input(INTEGER, index_like=True, masked=False),
    },
    plan=_make_plan,
    outputs=lambda plan: [ArraySpec((None, *plan.row), plan.dtype)] * plan.limit.stop,
    specialize=_specialize,
    dims=None,
    check_values=_check_values,
)


@PARTITION.public
def dynamic_partition(
    data: ArrayT | NumPyLike, partitions: ArrayLike, num_partitions: int
) -> list[ArrayT]:
    """Split the rows of `data` by their ids: output ``k`` is ``data[partitions == k]``.

    Parameters
    ----------
    data : array_like
        An array of any dtype, whose shape is that of `partitions`, then the shape of a row.
    partitions : array_like
        Integer ids of any rank, in ``[0, num_partitions)``. They may be a list or a NumPy array
        beside data of any library.
    num_partitions : int
        The number of outputs, at least 1.

    Returns
    -------
    list of array
        New arrays of shape ``(count, *row)``, of the data's library and device. Each holds its rows
        in row-major order. With lazy ids their lengths are unknown.

    Raises
    ------
    DTypeError
        If an array is masked or labeled, or if the ids are not integers.
    ShapeError
        If the shape of `data` does not start with that of `partitions`.
    DomainError
        If an id or `num_partitions` is out of range, or under ``jax.jit``. Lazy ids are checked
        when they are computed.

    See Also
    --------
    dynamic_stitch : The inverse, which merges rows by index.

    Examples
    --------
    >>> import numpy as np
    >>> import xops
    >>> x = np.array([10, 20, 30, 40])
    >>> xops.dynamic_partition(x, [1, 0, 1, 1], 2)
    [array([20]), array([10, 30, 40])]

    The positions, split in the same way, stitch the parts back together:

    >>> positions = xops.dynamic_partition(np.arange(4), [1, 0, 1, 1], 2)
    >>> xops.dynamic_stitch(positions, xops.dynamic_partition(x, [1, 0, 1, 1], 2))
    array([10, 20, 30, 40])
    """
    return PARTITION.call(locals())
