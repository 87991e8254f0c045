"""A call's arguments in the one form that all operators take, and back.

A graph holds only tensors, sizes and constants, so all else travels as JSON.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from xops._core.op import Arguments, Op
from xops.spec import DTypeError

SCHEMA = "Tensor[] tensors, SymInt? size, str call"

READ_WHEN_RUN = {"q": 1, "fill_value": 1, "min": None, "max": None}
"""The options that may be tensors, each with a valid value that stands in until the graph runs.

Any other may decide a shape, so a graph must know its value."""


class Packed(NamedTuple):
    """An operator's arguments."""

    tensors: list[Tensor]
    size: Any
    """The value of the op's `size_option`, if that is symbolic."""
    call: str
    """The arguments by name, in which `{"tensors": 0}` stands for `tensors[0]`."""


def find_device(arguments: Arguments) -> torch.device | None:
    """Return the device of a call's first tensor, or None if it has no tensor."""
    for value in arguments.values():
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, Tensor):
                return item.device
    return None


def is_array_for_constant(op: Op[Any], name: str, value: Any) -> bool:
    """Return whether an option that a graph must know is an array, or holds one."""
    if name in op.inputs or name in READ_WHEN_RUN:
        return False
    items = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, (Tensor, np.ndarray, np.generic)) for item in items)


def pack(op: Op[Any], arguments: Arguments) -> Packed:
    """Return a call's arguments as an operator takes them. NumPy's arrays become tensors."""
    device = find_device(arguments)
    tensors: list[Tensor] = []
    size = None

    def encode(name: str, value: Any) -> Any:
        nonlocal size
        if isinstance(value, list | tuple | range):
            return [encode(name, item) for item in value]
        if is_array_for_constant(op, name, value):
            return encode(name, value.tolist())
        if name == op.size_option and isinstance(value, torch.SymInt):
            size = value
            return {"symbolic": True}
        if isinstance(value, torch.SymInt | np.integer):
            return int(value)
        if isinstance(value, torch.SymFloat):
            return float(value)
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        if not isinstance(value, Tensor | np.ndarray | np.generic):
            raise DTypeError(f"{name} is of type {type(value).__name__}, which no graph can hold")
        tensors.append(value if isinstance(value, Tensor) else torch.tensor(value, device=device))
        return {"tensors": len(tensors) - 1}

    call = json.dumps({name: encode(name, value) for name, value in arguments.items()})
    return Packed(tensors, size, call)


def unpack(tensors: Sequence[Any], size: Any, call: str) -> Arguments:
    """Return the arguments by name, with whatever stands for `tensors` and `size`."""

    def decode(entry: dict[str, Any]) -> Any:
        match entry:
            case {"tensors": position}:
                return tensors[position]
            case {"symbolic": True}:
                return size
            case {"complex": parts}:
                return complex(*parts)
        return entry

    return json.loads(call, object_hook=decode)
