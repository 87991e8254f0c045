"""Routing for tensors that have no NumPy view.

Those in host memory lack one only for their gradient or their dtype. The host's kernels move their
bytes all the same, and the gradient is the same move in reverse.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch

from xops._backends import views
from xops._backends.device import HOST, Array, DeviceContext
from xops._primitives.scatter import portable
from xops._primitives.scatter.portable import cut, last_writers, split_rows, stitch_rows

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@stitch_rows.register("torch")
def stitch_rows_torch(
    ctx: DeviceContext,
    indices: Sequence[Array],
    data: Sequence[Array],
    fill: Array,
    length_for: portable.LengthFor,
) -> Any:
    if 0 in data[0].shape[indices[0].ndim :]:
        return NotImplemented  # the gradient would track writers, of however many empty rows
    data = [part.to(fill.dtype) for part in data]
    try:
        lists = [*map(views.as_numpy, indices)], [*map(_bytes_of, data)]
        move = portable.stitcher(HOST, *lists, _bytes_of(fill))
    except views.NoView:
        return NotImplemented
    out = torch.from_numpy(move(*lists, length_for)).view(fill.dtype)
    if not _needs_gradient(data):
        return out
    keys = np.concatenate(lists[0], axis=None, dtype=np.int64, casting="unsafe")
    reverse = partial(_unstitch, keys, [index.shape for index in lists[0]])
    return _Moved.apply([out], reverse, *data)[0]


@split_rows.register("torch")
def split_rows_torch(ctx: DeviceContext, data: Array, ids: Array, count: int) -> Any:
    try:
        line = views.as_numpy(ids)
        parts = portable.split_rows(HOST, _bytes_of(data), line, count)
    except views.NoView:
        return NotImplemented
    if parts is None:
        return None
    outputs = [torch.from_numpy(part).view(data.dtype) for part in parts]
    if not _needs_gradient([data]):
        return outputs
    return list(_Moved.apply(outputs, partial(_unsplit, line.copy()), data))


@last_writers.register("torch")
def last_writers_torch(ctx: DeviceContext, keys: Array, length: int) -> Array:
    positions = ctx.xp.arange(1, len(keys) + 1, device=ctx.device)
    return keys.new_zeros(length).scatter_reduce_(0, keys, positions, "amax")


@cut.register("torch")
def cut_torch(ctx: DeviceContext, rows: Array, sizes: Sequence[int]) -> list[Array]:
    # The gradient of each slice would be as large as `rows`; that of `split` is made once. Its
    # views may not be changed in place, hence the copies.
    return [piece.clone() for piece in rows.split(list(sizes))]


def _bytes_of(tensor: Array) -> Array:
    """A NumPy view, whatever the dtype. Forward derivatives must see every step."""
    try:
        if torch.autograd.forward_ad.unpack_dual(tensor).tangent is None:
            plain = tensor.detach()
            return views.as_numpy(plain.view(_INTEGERS.get(plain.itemsize, plain.dtype)))
    except RuntimeError:  # PyTorch's word that it has no plain bytes, as under vmap
        pass
    raise views.NoView


def _needs_gradient(data: Sequence[Array]) -> bool:
    return torch.is_grad_enabled() and any(part.requires_grad for part in data)


class _Moved(torch.autograd.Function):
    """Records that `outputs` came from `data`, and that `reverse` takes gradients back."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*inputs: Any) -> tuple[Array, ...]:
        return tuple(inputs[0])

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.reverse = inputs[1]

    @staticmethod
    def backward(context: Any, *gradients: Array) -> tuple[Any, ...]:
        return None, None, *context.reverse(*gradients)


def _unstitch(keys: Array, shapes: list[tuple[int, ...]], gradient: Array) -> list[Array]:
    """Each row's share of the gradient, which is none if it was overwritten."""
    positions = np.arange(1, len(keys) + 1, dtype=np.min_scalar_type(len(keys)))
    none = np.zeros((), positions.dtype)
    writers = portable.scatter_rows(HOST, [keys], [positions], len(gradient), none)
    shares = gradient.index_select(0, torch.from_numpy(keys))
    if np.count_nonzero(writers) < len(keys):
        overwritten = np.flatnonzero(writers[keys] != positions)
        shares = shares.index_fill(0, torch.from_numpy(overwritten), 0)
    pieces = shares.split_with_sizes([*map(prod, shapes)])
    return [
        piece if len(shape) == 1 else piece.reshape(shape + gradient.shape[1:])
        for shape, piece in zip(shapes, pieces, strict=True)
    ]


def _unsplit(ids: Array, *gradients: Array) -> list[Array]:
    """The gradients' rows, back where they came from."""
    counted = np.arange(ids.size, dtype=np.min_scalar_type(ids.size))
    origins: Any = portable.split_rows(HOST, counted, ids.ravel(), len(gradients))
    order = portable.scatter_rows(
        HOST, [np.concatenate(origins)], [counted], ids.size, np.zeros((), counted.dtype)
    )
    whole = torch.cat(gradients).index_select(0, torch.from_numpy(order.astype(np.int64)))
    return [whole.reshape(ids.shape + whole.shape[1:])]
