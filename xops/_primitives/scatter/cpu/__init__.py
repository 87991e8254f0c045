"""Scatter and split on NumPy: in NumPy's own calls (`plain`) until compiled kernels pay."""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import Any

from xops._backends.cpu import structs, tiered
from xops._backends.device import Array, DeviceContext
from xops._primitives.scatter.checks import Limit, index_limit
from xops._primitives.scatter.cpu import plain
from xops._primitives.scatter.portable import scatter_rows, split_rows

_Split = Callable[[Array, Array, Limit], list[Array]]

# What the plain split holds for each row: its id, narrowed, and its place in the order.
_SPLIT_SCRATCH_BYTES = 10


@scatter_rows.register("numpy")
def scatter_rows_cpu(
    ctx: DeviceContext,
    indices: Sequence[Array],
    data: Sequence[Array],
    dtype: Any,
    size: int | None = None,
    fill_value: Any = None,
) -> Array:
    """Scatter by assignment, or by the kernels of `cpu.scatter`."""
    row = data[0].shape[indices[0].ndim :]
    rows = sum(index.size for index in indices)
    limit = index_limit(ctx, size, row, dtype)
    kernel = "scatter_rows", indices[0].dtype, prod(row) * dtype.itemsize
    scatter: Callable[[plain.Scatter], Array] = plain.scatter
    if _suits_kernels(dtype):
        scatter = tiered(kernel, rows * prod(row), scatter, _compiled_scatter, scratch_bytes=0)
    return scatter(plain.Scatter(indices, data, rows, row, dtype, size, fill_value, limit))


@split_rows.register("numpy")
def split_rows_cpu(ctx: DeviceContext, data: Array, ids: Array, limit: Limit) -> list[Array]:
    """Split by masks or a sort, or by the kernels of `cpu.split`."""
    if not _suits_kernels(data.dtype):
        return plain.split(data, ids, limit)
    row_bytes = prod(data.shape[ids.ndim :]) * data.itemsize
    kernel = "split_rows", ids.dtype, row_bytes, limit.stop.bit_length()
    scratch_bytes = _SPLIT_SCRATCH_BYTES * ids.size
    split: _Split = plain.split
    split = tiered(kernel, data.size, split, _compiled_split, scratch_bytes=scratch_bytes)
    return split(data, ids, limit)


def _suits_kernels(dtype: Any) -> bool:
    """Return whether rows can be moved as bytes, which references cannot."""
    return dtype.itemsize > 0 and not dtype.hasobject


@cache
def _compiled_scatter() -> Callable[[plain.Scatter], Array]:
    from xops._primitives.scatter.cpu.scatter import scatter

    return scatter if structs.offsets_are_valid() else plain.scatter


@cache
def _compiled_split() -> _Split:
    from xops._primitives.scatter.cpu.split import split

    return split if structs.offsets_are_valid() else plain.split
