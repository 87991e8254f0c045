"""The `fill_value` option: what a result holds where no value is to be had."""

from contextlib import suppress
from math import inf
from numbers import Number
from typing import Any

import numpy as np

from xops._backends.device import Array, DeviceContext, has_values, library_of, to_host
from xops.spec import DomainError
from xops.spec.dtypes import kind_of

_CANNOT_CONVERT = TypeError, ValueError, OverflowError
# From here up, a float32 rounds to bfloat16's infinity.
_BFLOAT16_OVERFLOW = 2.0**128 - 2.0**119


def resolve_fill(given: Any, dtype: str) -> Any:
    """The `fill_value` option as a scalar that `dtype` holds, or None for its zero."""
    if given is None:
        return "NaT" if dtype.startswith("datetime") else None
    if library_of(type(given)) == "xarray":  # one value has no labels to lose
        given = getattr(given, "data", given)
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


def fill_array(ctx: DeviceContext, value: Any, dtype: Any) -> Array:
    """What `resolve_fill` gave, as a 0-d array of one of the library's dtypes."""
    if value is None:
        return ctx.xp.zeros((), dtype=dtype, device=ctx.device)
    if not isinstance(dtype, np.dtype):
        return ctx.xp.full((), value, dtype=dtype, device=ctx.device)
    # Made on the host and copied as an array: CuPy flushes a subnormal that comes as a scalar.
    fill = np.zeros(1, dtype)
    try:
        fill[0] = value
    except _CANNOT_CONVERT:
        raise _unfit(value, dtype) from None
    return ctx.to_device(fill).reshape(())


def _number(value: Any, dtype: str) -> Any:
    """Floats may round a number, though not to infinity; other dtypes must hold it exactly."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if not isinstance(value, Number) or isinstance(value, np.timedelta64):
        return None
    number: Any = value
    held = np.array(number, "float32" if dtype == "bfloat16" else dtype).item()
    if kind_of(dtype) not in ("float", "complex"):
        return held if held == number else None
    overflow = _BFLOAT16_OVERFLOW if dtype == "bfloat16" else inf
    parts = (held.real, number.real), (held.imag, number.imag)
    return None if any(abs(new) >= overflow and abs(old) != inf for new, old in parts) else held


def _text(value: Any, dtype: str) -> Any:
    if dtype.startswith("StringDType"):
        return value if isinstance(value, str) else None
    held = np.array(value, dtype).item()
    return held if isinstance(value, str | bytes) and len(held) == len(value) else None


def _time(value: Any, dtype: str) -> Any:
    if hasattr(value, "to_numpy"):  # NumPy alone would drop pandas' nanoseconds
        value = value.to_numpy()
    if value != value or (isinstance(value, str) and value.lower() == "nat"):
        return np.array("NaT", dtype)[()]
    if dtype.startswith("timedelta") and type(value) is int:  # so many of the dtype's own unit
        return np.array(value).view(dtype)[()]
    given = np.dtype(dtype).type(value)
    held = given.astype(dtype)
    return held if np.isnat(given) or held.astype(given.dtype) == given else None


def _unfit(value: Any, dtype: Any) -> DomainError:
    return DomainError(f"fill_value is {value!r}; it must be a value that {dtype} can hold")
