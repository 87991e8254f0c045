"""An operator's fake outputs, whose shapes and dtypes come from the spec layer.

That layer knows sizes only as numbers or as unknown. So symbolic sizes go in as unknown, and each
in turn is then given a number, to see which sizes of the outputs follow it.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from xops._core.op import Op
from xops._core.operators.packing import READ_WHEN_RUN, unpack
from xops._core.specs import list_outputs
from xops.spec import ArraySpec, XopsError

# Any size would do that no option, such as a window, is likely to exceed.
_PROBE = 2**20


def infer_outputs(op: Op[Any], tensors: list[Tensor], size: Any, call: str) -> Any:
    """Return what `op.infer` gives for a packed call, or raise what it raises."""
    return _infer(op, tensors, [*map(_known, _shapes(tensors, size))], call)


def fake_outputs(op: Op[Any], tensors: list[Tensor], size: Any, call: str) -> list[Tensor]:
    """Return tensors like the outputs. A size that follows no argument's depends on values."""
    specs = list_outputs(infer_outputs(op, tensors, size, call))
    shapes: list[list[Any]] = [list(spec.shape) for spec in specs]
    if any(None in spec.shape for spec in specs):
        for symbol, probed_specs in _probe(op, tensors, size, call):
            for shape, probed in zip(shapes, probed_specs, strict=True):
                for axis, length in enumerate(shape):
                    if length is None and probed.shape[axis] == _PROBE:
                        shape[axis] = symbol
    return [
        tensors[0].new_empty(
            [torch.library.get_ctx().new_dynamic_size() if n is None else n for n in shape],
            dtype=getattr(torch, spec.dtype),
        )
        for shape, spec in zip(shapes, specs, strict=True)
    ]


def _probe(
    op: Op[Any], tensors: list[Tensor], size: Any, call: str
) -> Iterator[tuple[torch.SymInt, list[ArraySpec]]]:
    """Yield each symbolic size, and the outputs' specs if that one alone were known."""
    shapes = _shapes(tensors, size)
    for position, shape in enumerate(shapes):
        for axis, symbol in enumerate(shape):
            if isinstance(symbol, torch.SymInt):
                probed = [*map(_known, shapes)]
                probed[position][axis] = _PROBE
                with suppress(XopsError):  # it must match a constant, which the outputs have too
                    yield symbol, list_outputs(_infer(op, tensors, probed, call))


def _shapes(tensors: list[Tensor], size: Any) -> list[list[Any]]:
    return [*(list(tensor.shape) for tensor in tensors), [size]]


def _known(shape: list[Any]) -> list[int | None]:
    return [None if isinstance(size, torch.SymInt) else size for size in shape]


def _infer(op: Op[Any], tensors: list[Tensor], shapes: list[list[Any]], call: str) -> Any:
    *tensor_shapes, (size,) = shapes
    specs = [
        ArraySpec(shape, str(tensor.dtype).removeprefix("torch."))
        for tensor, shape in zip(tensors, tensor_shapes, strict=True)
    ]
    arguments = unpack(specs, size, call)
    for name, stand_in in READ_WHEN_RUN.items():
        if name in arguments and name not in op.inputs:
            arguments[name] = _replace_scalars(arguments[name], stand_in)
    return op.infer(arguments)


def _replace_scalars(option: Any, stand_in: Any) -> Any:
    """Return an option with `stand_in` for each spec of no axes, also within lists."""
    if isinstance(option, list):
        return [_replace_scalars(item, stand_in) for item in option]
    return stand_in if isinstance(option, ArraySpec) and not option.ndim else option
