"""The `fill_value` option: what a result holds where no value is to be had."""

from contextlib import suppress
from math import inf
from numbers import Number
from typing import Any

import numpy as np

from xops._backends.places import HOST, Array, Place, has_values, to_host
from xops.spec import DomainError
from xops.spec.dtypes import kind_of

_CANNOT_CONVERT = TypeError, ValueError, OverflowError


def settle_fill(given: Any, dtype: str) -> Any:
    """The `fill_value` option as a scalar that `dtype` holds, or None for its zero."""
    if given is None:
        return "NaT" if dtype.startswith("datetime") else None
    kind, value = kind_of(dtype), given
    if hasattr(given, "shape") and given.shape == () and has_values(given):
        value = to_host(given)[()]
    elif isinstance(given, list) or hasattr(given, "shape"):
        raise DomainError(f"fill_value is {given!r}; it must be one value, known at the call")
    if kind == "other":  # a name does not tell enough of a record, so `fill_array` is the judge
        return value
    with suppress(*_CANNOT_CONVERT):
        held = {"text": _text, "time": _time}.get(kind, _number)(value, dtype)
        if held is not None:
            return held
    raise _unfit(given, dtype)


def fill_array(place: Place, value: Any, dtype: Any) -> Array:
    """What `settle_fill` gave, as a 0-d array of one of the library's dtypes."""
    if value is None:
        return place.xp.zeros((), dtype=dtype, device=place.device)
    if place is not HOST:
        return place.xp.full((), value, dtype=dtype, device=place.device)
    fill = np.zeros((), dtype)
    try:
        fill[()] = value
    except _CANNOT_CONVERT:
        raise _unfit(value, dtype) from None
    return fill


def _number(value: Any, dtype: str) -> Any:
    """Floats may round a number, though not to infinity; other dtypes must hold it exactly."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if not isinstance(value, Number) or isinstance(value, np.timedelta64):
        return None
    number: Any = value
    held = np.array(number, "float32" if dtype == "bfloat16" else dtype).item()
    if kind_of(dtype) in ("float", "complex"):
        return held if abs(held) < inf or not abs(number) < inf else None
    return held if held == number else None


def _text(value: Any, dtype: str) -> Any:
    if dtype.startswith("StringDType"):
        return value if isinstance(value, str) else None
    held = np.array(value, dtype).item()
    return held if isinstance(value, str | bytes) and len(held) == len(value) else None


def _time(value: Any, dtype: str) -> Any:
    given = np.dtype(dtype).type("NaT" if value != value else value)
    held = given.astype(dtype)
    return held if np.isnat(given) or held.astype(given.dtype) == given else None


def _unfit(value: Any, dtype: Any) -> DomainError:
    return DomainError(f"fill_value is {value!r}; it must be a value that {dtype} can hold")
