"""The array arguments of a call: their declaration, their conversion, and where they may meet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj
from numpy.lib.array_utils import byte_bounds

from xops._backends.device import HOST, Array, DeviceContext, context_of, library_of
from xops._backends.masked import is_masked
from xops._core import literals, refusals, tables
from xops._core.categories import category_of
from xops._core.refusals import reject_masked, reworded
from xops._core.unwrap import is_wrapped, outer_layer
from xops.spec import ArraySpec, DomainError, DTypeError
from xops.spec.dtypes import DTypes

# A broadcast view costs no memory at any size, but from so many values it takes hours to read.
_HUGE_VIEW_SIZE = 2**42


@dataclass(frozen=True)
class Input:
    """The declaration of one array argument."""

    dtypes: DTypes
    index_like: bool = False
    """It steers the op, as indices, orders, masks and weights do, and so may be a NumPy array
    beside a device's. The op gets it as it is, to check on the host and then move `to_device`."""
    many: bool = False
    """The argument is a sequence of arrays."""
    optional: bool = False
    """The argument may be None."""
    masked: bool = True
    """It may be a masked array."""
    keeps_unit: bool = False
    """The result is made of its values, and so has its unit; of a named tuple, the first item does.
    A guard's input keeps its unit anyway. Any other input refuses one, unless it ignores it."""
    ignores_unit: bool = False
    """No unit could change the result, which has none."""
    partial_read: bool = False
    """Only a few of its values are read, so it may be of any size."""


def each(inputs: Mapping[str, Input], arrays: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Yield every array of a call as (its argument, its label in messages, the array)."""
    for name, declared in inputs.items():
        value = arrays[name]
        if declared.many:
            if not isinstance(value, Sequence) or isinstance(value, str | bytes):
                raise DTypeError(
                    f"{name} is of type {type(value).__name__}; it must be a list of arrays"
                )
            for position, item in enumerate(value):
                yield name, f"{name}[{position}]", item
        elif value is not None or not declared.optional:
            yield name, name, value


def as_array(label: str, value: Any, declared: Input) -> Any:
    """Return one argument as an array of its own library, or of NumPy if it has none.

    Nothing will be put back on a result from here, so a unit or a label is refused.
    """
    category = category_of(type(value))
    if category == "literal":
        return literals.to_numpy(label, value, declared.dtypes)
    if category == "table":
        return tables.to_numpy(label, value, declared.dtypes)
    if category == "labeled":
        raise refusals.labels_lost(label, value)
    if category == "unsupported":
        raise refusals.unsupported(label, value)
    if is_wrapped(value):
        layer = outer_layer(label, value)
        layer.reject_unit(label)
        with reworded({label: layer.reword}):
            return as_array(label, layer.inner, declared)
    if not declared.masked:
        reject_masked(label, value)
    if category == "numpy":
        return value if is_masked(value) else np.asarray(value)
    # Beside Dask's expression arrays, array_api_compat does not know its classic ones.
    if category == "array" and not (is_array_api_obj(value) or hasattr(type(value), "numblocks")):
        raise refusals.not_an_array(label, value)
    if library_of(type(value)) == "torch":
        refusals.reject_tensor_layout(label, value)
    elif library_of(type(value)) == "ndonnx":
        refusals.reject_onnx_dtype(label, value)
    return value


def option_as_array(name: str, value: Any, dtypes: DTypes) -> Any:
    """Return an option, such as `q`, as an array. It may have labels, but no mask or unit."""
    declared = Input(dtypes, masked=False)
    if category_of(type(value)) != "labeled" or not hasattr(type(value), "data"):
        return as_array(name, value, declared)
    with reworded({name: refusals.inside_data_array}):
        return as_array(name, value.data, declared)


def convert_inputs(
    inputs: Mapping[str, Input], given: Mapping[str, Any], specs: bool = True
) -> tuple[DeviceContext, dict[str, Any]]:
    """Return the context in which a call runs, and its array arguments as arrays.

    `specs` says whether `ArraySpec`s are taken. Lists and scalars of data move to the device,
    except beside Dask, whose ops chunk NumPy arrays as suits them.
    """
    if plain := _plain_numpy_inputs(inputs, given):
        return HOST, plain
    converted = [
        (name, label, as_array(label, value, inputs[name]))
        for name, label, value in each(inputs, given)
    ]
    ctx = _call_context(inputs, given, specs)
    arrays: dict[str, Any] = {name: [] if inputs[name].many else None for name in inputs}
    for name, label, array in converted:
        if _is_device(ctx):
            reject_masked(label, array)
            if isinstance(array, np.ndarray) and not inputs[name].index_like:
                array = _literal_to_device(ctx, label, array)
        if inputs[name].many:
            arrays[name].append(array)
        else:
            arrays[name] = array
    for name, declared in inputs.items():
        if declared.many:
            _cast_empty_lists(given[name], arrays[name])
    return ctx, arrays


def reject_huge_views(inputs: Mapping[str, Input], arrays: Mapping[str, Any]) -> None:
    """Raise for a view in memory, such as a broadcast one, of more values than could be read."""
    for name, declared in inputs.items():
        if declared.partial_read or arrays[name] is None:
            continue
        for array in arrays[name] if declared.many else (arrays[name],):
            if _is_huge_view(array):
                raise DomainError(
                    f"{name} {'holds' if declared.many else 'is'} a view that repeats its "
                    f"values, {prod(array.shape)} in all, which would take hours to read; "
                    "pass the array that it was made from"
                )


def reject_unknown_sizes(
    ctx: DeviceContext, inputs: Mapping[str, Input], arrays: Mapping[str, Any]
) -> None:
    """Raise for an array of unknown size, such as that of a graph with a dynamic batch."""
    for _, label, array in each(inputs, arrays):
        if not isinstance(array, ArraySpec) and None in ArraySpec(array.shape, bool).shape:
            raise DTypeError(f"{ctx.library} has no sizes for {label}, which this call needs")


def _is_huge_view(array: Array) -> bool:
    if library_of(type(array)) not in ("numpy", "torch") or prod(array.shape) < _HUGE_VIEW_SIZE:
        return False
    start, stop = byte_bounds(array) if isinstance(array, np.ndarray) else (0, 0)
    return stop - start < prod(array.shape)  # else it is a memory map of as large a file


def _plain_numpy_inputs(
    inputs: Mapping[str, Input], given: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Return the array arguments if all are plain NumPy arrays, to which no rule applies."""
    arrays = {}
    for name, declared in inputs.items():
        arrays[name] = value = given[name]
        if declared.many:
            if type(value) not in (list, tuple) or {*map(type, value)} != {np.ndarray}:
                return None
            arrays[name] = list(value)
        elif type(value) is not np.ndarray and not (value is None and declared.optional):
            return None
    return arrays


def _call_context(
    inputs: Mapping[str, Input], given: Mapping[str, Any], specs: bool
) -> DeviceContext:
    """Return the one library and device of a call's arrays, or raise if they have two."""
    ctx, ctx_label, numpy_label = HOST, "", ""
    for name, label, value in each(inputs, given):
        category = category_of(type(value))
        if category == "array":
            own_ctx = context_of(value)
            if ctx is not HOST and own_ctx is not ctx:
                raise _mixed_libraries(ctx_label, ctx, label, own_ctx)
            ctx, ctx_label = own_ctx, label
        elif category == "numpy" and not inputs[name].index_like:
            numpy_label = label
        elif category == "spec" and not specs:
            raise DTypeError(f"{label} is an ArraySpec, which only xops.infer takes")
    if numpy_label and _is_device(ctx):
        raise _mixed_libraries(ctx_label, ctx, numpy_label, HOST)
    return ctx


def _is_device(ctx: DeviceContext) -> bool:
    """Return whether NumPy's arrays must be copied before they can meet those of `ctx`."""
    return ctx is not HOST and ctx.library != "dask"


def _mixed_libraries(
    label: str, ctx: DeviceContext, other_label: str, other_ctx: DeviceContext
) -> DTypeError:
    return DTypeError(
        f"{label} is an array of {ctx} and {other_label} one of {other_ctx}; "
        "move them to one library and device"
    )


def _literal_to_device(ctx: DeviceContext, label: str, array: Array) -> Array:
    if array.dtype.kind not in "biufc":
        raise DTypeError(f"{label} has dtype {array.dtype}, which {ctx} cannot hold")
    dtype = ctx.canonicalize_dtype(array.dtype.name)
    if array.dtype.kind in "iu" and dtype != array.dtype:
        overflowing = array[array.astype(dtype) != array]
        if overflowing.size:
            raise DomainError(f"{label} holds {overflowing[0]}; beside {ctx} it must fit {dtype}")
    with ctx.current():
        return ctx.to_device(array)


def _cast_empty_lists(given: Sequence[Any], arrays: list[Any]) -> None:
    """Give each empty list, which has no dtype of its own, that of an array beside it."""
    is_empty = [
        isinstance(value, list | tuple) and 0 in array.shape
        for value, array in zip(given, arrays, strict=True)
    ]
    if all(is_empty) or not any(is_empty):
        return
    model = arrays[is_empty.index(False)]
    for position in np.flatnonzero(is_empty):
        empty = arrays[position]
        if isinstance(model, ArraySpec):
            arrays[position] = ArraySpec(empty.shape, model.dtype)
        elif isinstance(model.dtype, np.dtype) or context_of(empty) is context_of(model):
            arrays[position] = context_of(empty).xp.astype(empty, model.dtype)
