"""From the arrays of a call to their specs, and maps over a call's arrays and outputs."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from operator import is_
from typing import Any

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext, context_of
from xops._core.inputs import Input, each
from xops.spec import ArraySpec


def spec_of(array: Array) -> ArraySpec:
    """Return the shape and dtype of an array of any library."""
    if type(array) is np.ndarray:
        return _spec(HOST, array.shape, array.dtype)
    if isinstance(array, ArraySpec):
        return array
    return _spec(context_of(array), array.shape, array.dtype)


def checked_specs(inputs: Mapping[str, Input], arrays: dict[str, Any]) -> dict[str, Any]:
    """Return the specs of a call's arrays, and raise for a dtype that its input does not allow."""
    specs = map_arrays(spec_of, arrays)
    for name, declared in inputs.items():
        listed = specs[name] if declared.many else [specs[name]]
        if not all(dtype in declared.dtypes for dtype in {spec.dtype for spec in listed if spec}):
            for _, label, spec in each({name: declared}, specs):
                declared.dtypes.require(label, spec.dtype)
    return specs


def same_specs(first: Any, second: Any) -> bool:
    """Return whether two arrays, or two lists of them, have the same specs. None fits any."""
    if isinstance(second, list):
        return all(map(is_, first, second)) or all(map(same_specs, first, second))
    return second is None or first is second or spec_of(first) == spec_of(second)


def map_arrays(function: Callable[[Array], Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Apply `function` to each of a call's arrays, those in lists too."""
    return {
        name: None if value is None else map_outputs(function, value)
        for name, value in arrays.items()
    }


def map_outputs(function: Callable[[Any], Any], outputs: Any) -> Any:
    """Apply `function` to one output, or to each in a list, named tuple or dict of them."""
    if isinstance(outputs, list):
        return [*map(function, outputs)]
    if isinstance(outputs, tuple):
        return type(outputs)(*map(function, outputs))
    if isinstance(outputs, dict):  # what `infer` gives for a Dataset
        return {name: map_outputs(function, output) for name, output in outputs.items()}
    return function(outputs)


def list_outputs(outputs: Any) -> list[Any]:
    """Return one output, or a list or named tuple of them, as a list."""
    return [*outputs] if isinstance(outputs, list | tuple) else [outputs]


@lru_cache(maxsize=4096)
def _spec(ctx: DeviceContext, shape: Any, dtype: Any) -> ArraySpec:
    return ArraySpec(shape, ctx.dtype_name(dtype))
