"""An operator under `torch.vmap`: one call for the whole batch, where the op's dims rule allows."""

from operator import ne
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xops._backends.torch import align_batches
from xops._core import dims
from xops._core.op import Arguments, Op
from xops._core.operators.fake import infer_outputs
from xops._core.operators.packing import pack, unpack
from xops._core.specs import list_outputs
from xops.spec import ShapeError, shapes

_BATCHED = object()

Outputs = tuple[list[Tensor] | None, list[int] | None]
"""The outputs for a batch, and the axis of each that runs over the examples. A guard has none."""


def call_batched(
    op: Op[Any],
    info: Any,
    batch_axes: tuple[list[int | None], None, None],
    tensors: list[Tensor],
    size: int | None,
    call: str,
) -> Outputs:
    """Call an op on a batch of examples, which run along `batch_axes` of the tensors."""
    axes = batch_axes[0]
    if op.dims is dims.BROADCAST:
        return [op.call(unpack(align_batches(tensors, axes), size, call))], [0]
    pairs = list(zip(tensors, axes, strict=True))
    batches = [tensor if axis is None else tensor.movedim(axis, 0) for tensor, axis in pairs]
    if op.dims and op.dims.follows and op.dims.axis:
        marks = unpack([None if axis is None else _BATCHED for axis in axes], size, call)
        batched = {name for name, mark in marks.items() if mark is _BATCHED}
        arguments = unpack(batches, size, call)
        have_one_rank = len({arguments[name].ndim for name in batched}) == 1
        if op.dims.follows in batched and batched <= op.inputs.keys() and have_one_rank:
            return _call_on_more_lanes(op, arguments, batched, op.dims.follows, op.dims.axis)
    results = []
    for example in range(info.batch_size):
        taken = [tensor if axis is None else tensor.select(axis, example) for tensor, axis in pairs]
        results.append(list_outputs(op.call(unpack(taken, size, call))))
    if op.passes_through:
        return None, None
    if not results:
        raise ShapeError(f"{op.name}: under vmap, a batch of this argument must not be empty")
    found = [[output.shape for output in result] for result in results]
    if any(example != found[0] for example in found[1:]):
        raise ShapeError(f"{op.name}: under vmap, the examples' results differ in shape")
    outputs = [torch.stack(examples) for examples in zip(*results, strict=True)]
    return outputs, [0] * len(outputs)


def _call_on_more_lanes(
    op: Op[Any], arguments: Arguments, batched: set[str], follows: str, axis_option: str
) -> Outputs:
    """Call an op that works along axes, with the batch as a first axis that is not among those."""
    x, given = arguments[follows], arguments[axis_option]
    along = tuple(axis + 1 for axis in shapes.reduced_axes(given, x.ndim - 1))
    arguments[axis_option] = along[0] if isinstance(given, int) else along
    for name in op.inputs.keys() - batched:
        if (value := arguments[name]) is not None and np.ndim(value) == x.ndim - 1:
            arguments[name] = value[None] if isinstance(value, Tensor) else [value]
    outputs = list_outputs(op.call(arguments))

    def shapes_for(batch_size: int) -> list[shapes.Shape]:
        resized = {name: _resized(arguments[name], batch_size) for name in batched}
        specs = infer_outputs(op, *pack(op, arguments | resized))
        return [spec.shape for spec in list_outputs(specs)]

    pairs = zip(shapes_for(1), shapes_for(2), strict=True)
    return outputs, [[*map(ne, one, two)].index(True) for one, two in pairs]


def _resized(batch: Tensor, batch_size: int) -> Tensor:
    """Return a tensor with no values that is like `batch`, but for its number of examples."""
    return torch.empty(batch_size, *batch.shape[1:], dtype=batch.dtype, device="meta")
