"""Scatter and split of tensors that have no NumPy view.

Those in host memory lack one only for their gradient or their dtype. The host's code moves their
bytes all the same, and the gradient is the same move in reverse.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from xops._backends import views
from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.torch import has_tangent, may_be_transformed, needs_gradient
from xops._core.fill import fill_array
from xops._primitives.scatter.checks import Limit
from xops._primitives.scatter.portable import (
    last_writers,
    scatter_rows,
    split_by_sizes,
    split_rows,
)

_INTEGERS_BY_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@scatter_rows.register("torch")
def scatter_rows_torch(
    ctx: DeviceContext,
    indices: Sequence[Array],
    data: Sequence[Array],
    dtype: Any,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """Scatter the tensors' bytes on the host, and record the gradient."""
    if 0 in data[0].shape[indices[0].ndim :]:
        return NotImplemented  # the gradient would track writers, of however many empty rows
    data = [part.to(dtype) for part in data]
    try:
        indices, raw = [*map(views.as_numpy, indices)], _raw_views(data)
        (fill,) = _raw_views([fill_array(ctx, fill_value, dtype)])
    except views.NoView:
        return NotImplemented
    if records := needs_gradient(data):
        indices = [index.copy() for index in indices]  # so that both directions see the same
    out = torch.from_numpy(scatter_rows(HOST, indices, raw, fill.dtype, size, fill[()])).view(dtype)
    if not records:
        return out
    return _Move.apply([out], partial(_scatter_backward, indices), *data)[0]


@split_rows.register("torch")
def split_rows_torch(ctx: DeviceContext, data: Array, ids: Array, limit: Limit) -> Any:
    """Split the tensor's bytes on the host, and record the gradient."""
    try:
        ids, (raw,) = views.as_numpy(ids), _raw_views([data])
    except views.NoView:
        return NotImplemented
    if records := needs_gradient([data]):
        ids = ids.copy()  # so that both directions see the same
    parts = [torch.from_numpy(part).view(data.dtype) for part in split_rows(HOST, raw, ids, limit)]
    if not records:
        return parts
    return list(_Move.apply(parts, partial(_split_backward, ids), data))


@last_writers.register("torch")
def last_writers_torch(ctx: DeviceContext, flat: Array, length: int) -> Array:
    """Find the last writers by a scatter that keeps the maximum."""
    positions = ctx.xp.arange(1, len(flat) + 1, device=ctx.device)
    return flat.new_zeros(length).scatter_reduce_(0, flat, positions, "amax")


@split_by_sizes.register("torch")
def split_by_sizes_torch(ctx: DeviceContext, rows: Array, sizes: Sequence[int]) -> list[Array]:
    """Cut in one operation, since the gradient of each slice would be as large as `rows`."""
    return [part.clone() for part in rows.split(list(sizes))]  # its views may not change in place


def _raw_views(tensors: Sequence[Array]) -> list[Array]:
    """Return NumPy views of the bits of tensors that share any one dtype, or raise `NoView`."""
    raw_dtype = _INTEGERS_BY_SIZE.get(tensors[0].itemsize, tensors[0].dtype)
    with suppress(RuntimeError):  # they have no plain bytes
        if not (has_tangent(tensors) or may_be_transformed()):  # those must see every step
            return views.all_as_numpy([tensor.detach().view(raw_dtype) for tensor in tensors])
    raise views.NoView


class _Move(torch.autograd.Function):
    """`apply(outputs, backward, *data)` records that `outputs` came from `data`."""

    @staticmethod
    def forward(*inputs: Any) -> tuple[Array, ...]:
        return tuple(inputs[0])

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.move_back = inputs[1]

    @staticmethod
    def backward(context: Any, *gradients: Array) -> tuple[Any, ...]:
        return None, None, *context.move_back(*gradients)


def _scatter_backward(indices: Sequence[Array], gradient: Array) -> list[Array]:
    """Return the gradient of each part. That of a row which was overwritten is zero."""
    flat = np.concatenate(indices, axis=None, dtype=np.int64, casting="unsafe")
    positions = np.arange(1, len(flat) + 1, dtype=np.min_scalar_type(len(flat)))
    writers = scatter_rows(HOST, [flat], [positions], positions.dtype, len(gradient))
    rows = gradient.index_select(0, torch.from_numpy(flat))
    if np.count_nonzero(writers) < len(flat):
        overwritten = np.flatnonzero(writers[flat] != positions)
        rows = rows.index_fill(0, torch.from_numpy(overwritten), 0)
    parts = rows.split_with_sizes([index.size for index in indices])
    return [
        part if index.ndim == 1 else part.reshape(index.shape + gradient.shape[1:])
        for index, part in zip(indices, parts, strict=True)
    ]


def _split_backward(ids: Array, *gradients: Array) -> list[Array]:
    """Return the rows of the outputs' gradients, each back where it came from."""
    positions = np.arange(ids.size, dtype=np.min_scalar_type(ids.size))
    origins = np.concatenate(split_rows(HOST, positions, ids.ravel(), Limit(len(gradients))))
    order = scatter_rows(HOST, [origins], [positions], positions.dtype, ids.size)
    rows = torch.cat(gradients).index_select(0, torch.from_numpy(order.astype(np.int64)))
    return [rows.reshape(ids.shape + rows.shape[1:])]
