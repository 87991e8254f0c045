"""From the arrays of a call to their specs."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from operator import is_
from typing import Any

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext, context_of
from xops._core.inputs import Input, each
from xops.spec import ArraySpec


def spec_of(array: Array) -> ArraySpec:
    """The shape and dtype of an array of any library."""
    if type(array) is np.ndarray:
        return _spec(HOST, array.shape, array.dtype)
    if isinstance(array, ArraySpec):
        return array
    return _spec(context_of(array), array.shape, array.dtype)


def allowed_specs(inputs: Mapping[str, Input], arrays: dict[str, Any]) -> dict[str, Any]:
    """The specs of a call's arrays, once each has a dtype that its input allows."""
    given = map_arrays(spec_of, arrays)
    for name, declared in inputs.items():
        specs = given[name] if declared.many else [given[name]]
        if not all(dtype in declared.dtypes for dtype in {one.dtype for one in specs if one}):
            for _, label, spec in each({name: declared}, given):
                declared.dtypes.require(label, spec.dtype)
    return given


def same_specs(first: Any, second: Any) -> bool:
    """Whether two arrays, or two lists of them, have the same specs. None fits any."""
    if isinstance(second, list):
        return all(map(is_, first, second)) or all(map(same_specs, first, second))
    return second is None or spec_of(first) == spec_of(second)


def map_arrays(change: Callable[[Array], Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """A call's arrays, those in lists too, each put through `change`."""

    def changed(value: Any) -> Any:
        return [*map(change, value)] if isinstance(value, list) else change(value)

    return {name: None if value is None else changed(value) for name, value in arrays.items()}


@lru_cache(maxsize=4096)
def _spec(ctx: DeviceContext, shape: Any, dtype: Any) -> ArraySpec:
    return ArraySpec(shape, ctx.dtype_name(dtype))
