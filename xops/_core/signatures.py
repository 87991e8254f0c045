"""Keys under which what a call has settled is kept for the next one like it."""

from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from xops._backends import views
from xops._backends.places import Array, jax_has_64_bits, library_of
from xops._core.inputs import Input, as_array, sort_of
from xops.spec import XopsError

# Items in an option, such as a grid of q, beyond which its plan is too large to keep.
_LONGEST_OPTION = 1024

_SELF_EVIDENT = frozenset({type(None), str, int, bool})
_shape, _dtype = attrgetter("shape"), attrgetter("dtype")
_layout = attrgetter("shape", "dtype", "strides", "flags.num")


class NoKey(Exception):
    """No key can stand for an argument."""


def plan_key(arguments: Mapping[str, Any], arrays: Mapping[str, Any]) -> Hashable:
    """All that a plan may depend on: the options, and the shapes and dtypes of the arrays."""
    key = [option_key(value) for name, value in arguments.items() if name not in arrays]
    for value in arrays.values():
        if type(value) is list:  # types come first, as dtypes of two libraries may not compare
            key.append((*map(type, value), *map(_shape, value), *map(_dtype, value)))
        else:
            key.append(None if value is None else (type(value), value.shape, value.dtype))
    return tuple(key)


def signature(inputs: Mapping[str, Input], arguments: dict[str, Any]) -> tuple[Hashable, list[Any]]:
    """All that a staged call may depend on, and its arrays as NumPy's, in the order of `inputs`.

    Every call pays for this, so the common cases come first and call nothing.
    """
    options, arrays = arguments.copy(), []
    key: list[Any] = []
    for name, declared in inputs.items():
        value = options.pop(name)
        if type(value) is np.ndarray and not declared.many:
            key.append(_layout(value))
        elif value is None:
            key.append(None)
        elif not declared.many:
            key.append(_origin(type(value)))
            (value,) = _on_host(declared, type(value), (value,))
            key.append(_layout(value))
        elif type(value) is list or type(value) is tuple:
            if len(kinds := {*map(type, value)}) != 1:
                key.append(tuple(_origin(type(one)) for one in value))
                value = [_on_host(declared, type(one), (one,))[0] for one in value]
            elif (kind := kinds.pop()) is not np.ndarray:
                key.append(_origin(kind))
                value = _on_host(declared, kind, value)
            key.append(_shapes_and_dtypes(value))
        else:
            raise NoKey
        arrays.append(value)
    for value in options.values():
        kind = type(value)
        key += kind, value if kind in _SELF_EVIDENT else option_key(value)
    return tuple(key), arrays


def option_key(option: Any) -> Any:
    """A key that tells apart options that only compare equal: 1, 1.0 and True; 0.0 and -0.0."""
    kind = type(option)
    if kind is float:
        return kind, option.hex()
    if kind in _SELF_EVIDENT:
        return kind, option
    if (kind is tuple or kind is list) and len(option) <= _LONGEST_OPTION:
        return kind, *map(option_key, option)
    small = kind is np.ndarray and option.size <= _LONGEST_OPTION
    if (small or isinstance(option, np.generic)) and option.dtype.kind in "biufmM":
        return kind, option.dtype, option.shape, option.tobytes()
    raise NoKey


def _shapes_and_dtypes(arrays: Sequence[Array]) -> Hashable:
    """Of a list of NumPy arrays, which may hold thousands."""
    sizes: list[int | None] = []
    for array in arrays:  # a tuple for each would set the garbage collector off
        sizes += array.shape
        sizes.append(None)
    dtypes = [*map(_dtype, arrays)]
    alike = dtypes and dtypes.count(dtypes[0]) == len(dtypes)
    return tuple(sizes), dtypes[0] if alike else tuple(dtypes)


def _origin(kind: type) -> Any:
    """What a NumPy view no longer shows. JAX's dtypes follow a switch, and so does its place."""
    return (kind, jax_has_64_bits()) if library_of(kind) == "jax" else kind


def _on_host(declared: Input, kind: type, values: Sequence[Any]) -> list[Array]:
    try:
        if library_of(kind) in views.LIBRARIES:
            return views.all_as_numpy(values)
        if sort_of(kind) in ("numpy", "literal"):
            return [as_array("", value, declared) for value in values]
    except (views.NoView, XopsError):  # the way without staging has the whole message
        pass
    raise NoKey
