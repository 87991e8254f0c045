"""Keys under which what a call has settled is kept for the next one like it."""

from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from xops._backends import views
from xops._backends.device import Array, DeviceContext, jax_has_64_bits, library_of
from xops._core.inputs import Input, as_array, category_of
from xops.spec import XopsError

T = TypeVar("T")
Signed = tuple[Hashable, list[Any]]
"""All that a staged call may depend on, and the arrays as NumPy's, in the order of the inputs."""

# Calls kept per op. A program uses a few shapes over and over, or else never repeats one.
_KEPT_CALLS = 256
# Where calls take long lists, about so many of their shapes are kept in all.
_KEPT_SHAPES = 2**17
# Items in an option, such as a grid of q, beyond which its plan is too large to keep.
_LONGEST_OPTION = 1024

_SELF_EVIDENT = frozenset({type(None), str, int, bool})
_shape, _dtype = attrgetter("shape"), attrgetter("dtype")
_layout = attrgetter("shape", "dtype", "strides", "flags.num")


class NoKey(Exception):
    """No key can stand for an argument."""


def keep(kept: dict[Hashable, T], key: Hashable, value: T, arrays: Mapping[str, Any]) -> T:
    """`value`, which a call on `arrays` settled, and which is now kept if there is a key."""
    listed = sum(len(one) for one in arrays.values() if isinstance(one, list))
    if key is not None:
        if len(kept) >= _KEPT_CALLS or len(kept) * listed > _KEPT_SHAPES:
            kept.clear()
        kept[key] = value
    return value


def plan_key(
    ctx: DeviceContext, arguments: Mapping[str, Any], arrays: Mapping[str, Any]
) -> Hashable:
    """All that a plan may depend on: the options, and the arrays' shapes and dtypes. Or None."""
    try:
        key = [option_key(value) for name, value in arguments.items() if name not in arrays]
    except NoKey:
        return None
    for value in arrays.values():
        if type(value) is list:  # types come first, as dtypes of two libraries may not compare
            key.append((*map(type, value), *map(_shape, value), *map(_dtype, value)))
        else:
            key.append(None if value is None else (type(value), value.shape, value.dtype))
    return ctx, *key


def signature(inputs: Mapping[str, Input], arguments: dict[str, Any]) -> Signed | None:
    """None unless all arrays are on the host and all options have keys.

    Every call pays for this, so the common cases come first and call nothing.
    """
    options, arrays = arguments.copy(), []
    key: list[Any] = []
    try:
        for name, declared in inputs.items():
            value = options.pop(name)
            if declared.many:
                value = _signed_list(declared, value, key)
            elif type(value) is np.ndarray:
                key.append(_layout(value))
            elif value is None:
                key.append(None)
            else:
                key.append(_origin(type(value)))
                (value,) = _on_host(declared, type(value), (value,))
                key.append(_layout(value))
            arrays.append(value)
        for value in options.values():
            kind = type(value)
            key += kind, value if kind in _SELF_EVIDENT else option_key(value)
    except (NoKey, views.NoView, XopsError):  # the way without staging has the whole message
        return None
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


def _signed_list(declared: Input, arrays: Any, key: list[Any]) -> Sequence[Array]:
    """A list, which may hold thousands, as NumPy's arrays. Adds what tells it apart to `key`."""
    if type(arrays) is not list and type(arrays) is not tuple:
        raise NoKey
    if len(kinds := {*map(type, arrays)}) != 1:
        key.append(tuple(_origin(type(one)) for one in arrays))
        arrays = [_on_host(declared, type(one), (one,))[0] for one in arrays]
    elif (kind := kinds.pop()) is not np.ndarray:
        key.append(_origin(kind))
        arrays = _on_host(declared, kind, arrays)
    sizes: list[int | None] = []
    for array in arrays:  # a tuple for each would set the garbage collector off
        sizes += array.shape
        sizes.append(None)
    dtypes = [*map(_dtype, arrays)]
    alike = dtypes and dtypes.count(dtypes[0]) == len(dtypes)
    key.append((tuple(sizes), dtypes[0] if alike else tuple(dtypes)))
    return arrays


def _origin(kind: type) -> Any:
    """What a NumPy view no longer shows. JAX's dtypes follow a switch, and so does its place."""
    return (kind, jax_has_64_bits()) if library_of(kind) == "jax" else kind


def _on_host(declared: Input, kind: type, values: Sequence[Any]) -> list[Array]:
    if library_of(kind) in views.LIBRARIES:
        return views.all_as_numpy(values)
    if category_of(kind) in ("numpy", "literal"):
        return [as_array("", value, declared) for value in values]
    raise NoKey
