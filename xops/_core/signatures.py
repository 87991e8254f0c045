"""Keys under which what a call has settled is kept for the next one like it."""

from collections.abc import Hashable, Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from xops._backends import views
from xops._backends.places import Array, library_of, place_of
from xops._core.inputs import Input, as_array, sort_of
from xops.spec import XopsError

# Items in an option, such as a grid of q, beyond which its plan is too large to keep.
_LONGEST_OPTION = 1024
# Arrays in a list, beyond which their layouts take longer to compare than staging saves.
_MOST_ARRAYS = 64

_SELF_EVIDENT = frozenset({type(None), str, int, bool})
_shape, _dtype = attrgetter("shape"), attrgetter("dtype")
_layout = attrgetter("shape", "dtype", "strides", "flags.num")


class NoKey(Exception):
    """No key can stand for an argument."""


def plan_key(arguments: Mapping[str, Any], arrays: Mapping[str, Any]) -> Hashable:
    """All that a plan may depend on: the options, and the shapes and dtypes of the arrays."""
    key = [option_key(value) for name, value in arguments.items() if name not in arrays]
    for value in arrays.values():
        if type(value) is list:  # perhaps of thousands, so with no loop in Python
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
            value = _on_host(value, declared, key)
        elif type(value) not in (list, tuple) or len(value) > _MOST_ARRAYS:
            raise NoKey
        elif {*map(type, value)} == {np.ndarray}:
            key += len(value), *map(_layout, value)
            value = [*value]
        else:
            key.append(len(value))
            value = [_on_host(one, declared, key) for one in value]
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


def _on_host(value: Any, declared: Input, key: list[Any]) -> Array:
    """`value` as a NumPy array, with what tells it apart added to `key`."""
    kind = type(value)
    try:
        array = views.as_numpy(value if sort_of(kind) == "array" else as_array("", value, declared))
    except (views.NoView, XopsError):  # the way without staging has the whole message
        raise NoKey from None
    key += kind, place_of(value) if library_of(kind) == "jax" else None, _layout(array)
    return array
