"""What counts as an array, and which arrays may meet in one call."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np
from array_api_compat import is_array_api_obj
from numpy.lib.array_utils import byte_bounds

from xops._backends.device import HOST, Array, DeviceContext, cache_by_type, context_of, library_of
from xops._backends.masked import is_masked
from xops.spec import ArraySpec, DomainError, DTypeError, ShapeError
from xops.spec.dtypes import BOOL, DTypes

Sort = Literal["literal", "numpy", "array", "labeled", "stored", "spec"]

# A view that repeats its values costs no memory at any size, but from here it takes hours to read.
_VAST = 2**42


@dataclass(frozen=True)
class Input:
    """The declaration of one array argument."""

    dtypes: DTypes
    index_like: bool = False
    """It steers the op, as indices, orders, masks and weights do, and so may be a NumPy array
    beside a device's. The op gets it as it is, to check on the host and then `Place.put`."""
    many: bool = False
    """The argument is a sequence of arrays."""
    optional: bool = False
    """The argument may be None."""
    masked: bool = True
    """It may be a masked array."""
    keeps_unit: bool = False
    """The result is made of its values, and so has its unit; of a named tuple, the first item does.
    A guard's input keeps its unit anyway. Any other input refuses one."""
    partial_read: bool = False
    """Only a few of its values are read, so it may be of any size."""


@cache_by_type
def category_of(kind: type) -> Sort:
    """How an argument of this type is taken."""
    library = library_of(kind)
    if kind is ArraySpec:
        return "spec"
    if issubclass(kind, np.ndarray) or library == "pandas":
        return "numpy"
    if library == "xarray":
        return "labeled"
    if library in ("zarr", "h5py", "h5netcdf", "netCDF4"):
        return "stored"
    if library in ("cupy", "dask", "jax", "torch") and not issubclass(kind, tuple):  # torch.Size
        return "array"
    return "array" if library != "numpy" and hasattr(kind, "__array_namespace__") else "literal"


def each(inputs: Mapping[str, Input], arrays: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Every array of a call as (argument, its name in messages, the array)."""
    for name, declared in inputs.items():
        value = arrays[name]
        if declared.many:
            if not isinstance(value, Sequence) or isinstance(value, str | bytes):
                raise DTypeError(
                    f"{name} is of type {type(value).__name__}; it must be a list of arrays"
                )
            for number, item in enumerate(value):
                yield name, f"{name}[{number}]", item
        elif value is not None or not declared.optional:
            yield name, name, value


def convert_inputs(
    inputs: Mapping[str, Input], given: Mapping[str, Any], specs: bool = True
) -> tuple[DeviceContext, dict[str, Any]]:
    """The place where a call runs, and its array arguments as arrays.

    `specs` says whether `ArraySpec`s are taken. Lists and scalars of
    data move to the place, except beside Dask, whose ops cut NumPy arrays up as suits them.
    """
    if plain := _plain(inputs, given):
        return HOST, plain
    ctx, resident, host_data = HOST, "", ""
    found = []
    for name, label, value in each(inputs, given):
        sort = category_of(type(value))
        array = as_array(label, value, inputs[name])
        found.append((name, label, array))
        if sort == "array":
            own = context_of(array)
            if ctx is not HOST and own is not ctx:
                raise _mixed(resident, ctx, label, own)
            ctx, resident = own, label
        elif sort == "numpy" and not inputs[name].index_like:
            host_data = label
        elif sort == "spec" and not specs:
            raise DTypeError(f"{label} is an ArraySpec, which only xops.infer takes")
    moves = ctx is not HOST and ctx.library != "dask"
    if moves and host_data:
        raise _mixed(resident, ctx, host_data, HOST)

    arrays: dict[str, Any] = {name: [] if one.many else None for name, one in inputs.items()}
    for name, label, array in found:
        if moves or not inputs[name].masked:
            reject_masked(label, array)
        if moves and isinstance(array, np.ndarray) and not inputs[name].index_like:
            array = _moved(ctx, label, array)
        if inputs[name].many:
            arrays[name].append(array)
        else:
            arrays[name] = array
    for name, declared in inputs.items():
        if declared.many:
            _settle_empty_lists(given[name], arrays[name])
    return ctx, arrays


def _plain(inputs: Mapping[str, Input], given: Mapping[str, Any]) -> dict[str, Any] | None:
    """The array arguments if all are plain NumPy arrays, to which no rule applies."""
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


def reject_masked(label: str, array: Array) -> None:
    """Refuse an array, or a Dask array's block, whose mask could not be kept."""
    if is_masked(getattr(array, "_meta", array)):
        raise DTypeError(
            f"{label} is a masked array, whose mask would be lost; pass {label}.filled()"
        )


def reject_huge_views(inputs: Mapping[str, Input], arrays: Mapping[str, Any]) -> None:
    """Refuse a view in memory, such as a broadcast one, of more values than could be read."""
    for name, declared in inputs.items():
        if declared.partial_read or arrays[name] is None:
            continue
        for array in arrays[name] if declared.many else (arrays[name],):
            if library_of(type(array)) in ("numpy", "torch") and prod(array.shape) >= _VAST:
                start, stop = byte_bounds(array) if isinstance(array, np.ndarray) else (0, 0)
                if stop - start < prod(array.shape):  # else it is a map of as large a file
                    raise DomainError(
                        f"{name} {'holds' if declared.many else 'is'} a view that repeats its "
                        f"values, {prod(array.shape)} in all, which would take hours to read; "
                        "pass the array that it was made from"
                    )


def as_array(label: str, value: Any, declared: Input) -> Any:
    """One argument as an array of its own library, or of NumPy if it has none."""
    sort = category_of(type(value))
    if sort == "numpy":
        return value if is_masked(value) else np.asarray(value)
    if sort == "literal":
        return _from_literal(label, value, declared)
    if sort == "labeled":
        raise DTypeError(f"{label} is an xarray object, whose labels would be lost; pass its .data")
    if sort == "stored":
        raise DTypeError(
            f"{label} is a {library_of(type(value))} array, which would have to be loaded whole; "
            "wrap it with dask.array.from_array"
        )
    if sort == "array" and not is_array_api_obj(value):
        raise DTypeError(f"{label} is of type {type(value).__name__}; it must be an array")
    if library_of(type(value)) == "torch" and str(value.layout) != "torch.strided":
        raise DTypeError(f"{label} has layout {value.layout}; pass {label}.to_dense()")
    return value


def _from_literal(label: str, value: Any, declared: Input) -> Array:
    if isinstance(value, list | tuple):
        _refuse_nested_arrays(label, value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ShapeError(f"{label} does not form an array: {error}") from None
    if array.dtype == object and any(isinstance(one, int) and _is_huge(one) for one in array.flat):
        verb = "holds" if array.ndim else "is"
        advice = "; pass a float" if "float" in declared.dtypes.kinds else ""
        raise DomainError(f"{label} {verb} an int of more than 64 bits{advice}")
    if array.dtype == object and array.ndim == 0:
        raise DTypeError(f"{label} is of type {type(value).__name__}; it must be an array")
    if array.size == 0 and "float" not in declared.dtypes.kinds:  # NumPy's guess for []
        return array.astype("bool" if declared.dtypes == BOOL else "int64")
    return array


def _is_huge(number: int) -> bool:
    return not -(2**63) <= number < 2**64


def _refuse_nested_arrays(label: str, items: Sequence[Any]) -> None:
    """NumPy would compute, copy to the host, or strip masks and labels from these."""
    kinds = set(map(type, items))
    for kind in kinds:
        if category_of(kind) not in ("literal", "numpy") or kind.__name__.startswith("Masked"):
            raise DTypeError(
                f"{label} is a list that holds a {library_of(kind)} {kind.__name__}; "
                "stack its items into one array"
            )
    if list in kinds or tuple in kinds:
        for item in items:
            if isinstance(item, list | tuple):
                _refuse_nested_arrays(label, item)


def _moved(ctx: DeviceContext, label: str, array: Array) -> Array:
    if array.dtype.kind not in "biufc":
        raise DTypeError(f"{label} has dtype {array.dtype}, which {ctx} cannot hold")
    if (
        array.dtype.kind in "iu"
        and (dtype := ctx.canonicalize_dtype(array.dtype.name)) != array.dtype
    ):
        wrapped = array[array.astype(dtype) != array]
        if wrapped.size:
            raise DomainError(f"{label} holds {wrapped[0]}; beside {ctx} it must fit {dtype}")
    with ctx.current():
        return ctx.to_device(array)


def _settle_empty_lists(given: Sequence[Any], arrays: list[Any]) -> None:
    """An empty list has no dtype of its own, so it takes that of an array beside it."""
    empty = [
        isinstance(one, list | tuple) and 0 in a.shape for one, a in zip(given, arrays, strict=True)
    ]
    if any(empty) and not all(empty):
        model = arrays[empty.index(False)]
        for number in np.flatnonzero(empty):
            blank = arrays[number]
            if isinstance(model, ArraySpec):
                arrays[number] = ArraySpec(blank.shape, model.dtype)
            elif isinstance(model.dtype, np.dtype) or context_of(blank) is context_of(model):
                arrays[number] = context_of(blank).xp.astype(blank, model.dtype)


def _mixed(first: str, here: DeviceContext, second: str, there: DeviceContext) -> DTypeError:
    return DTypeError(
        f"{first} is an array of {here} and {second} one of {there}; move them to one place"
    )
