"""The `fill_value` option: what a result holds where it has no value."""

from contextlib import suppress
from math import inf
from numbers import Number
from typing import Any

import numpy as np

from xops._backends.device import Array, DeviceContext, is_readable, to_host
from xops._core.categories import category_of
from xops._core.inputs import option_as_array
from xops._core.refusals import Refusal
from xops.spec import DomainError
from xops.spec.dtypes import ANY, kind_of

_CONVERSION_ERRORS = TypeError, ValueError, OverflowError
# From here up, a float32 rounds to bfloat16's infinity.
_BFLOAT16_OVERFLOW = 2.0**128 - 2.0**119


def resolve_fill(given: Any, dtype: str) -> Any:
    """Return the `fill_value` option as a scalar that `dtype` holds, or None for its zero."""
    if given is None:
        return "NaT" if dtype.startswith("datetime") else None
    value, kind = _as_scalar(given), kind_of(dtype)
    if kind in ("float8", "other"):  # their names do not tell enough, so `fill_array` decides
        return value
    convert = {"text": _convert_text, "time": _convert_time}.get(kind, _convert_number)
    if kind == "time" and (zone := getattr(value, "tzinfo", None)):
        problem = f"has the time zone {zone}, which would be lost"
        advice = "@.astimezone(datetime.UTC).replace(tzinfo=None)"
        raise Refusal("fill_value", problem, advice, ", which is in UTC").error()
    with suppress(*_CONVERSION_ERRORS):
        if (converted := convert(value, dtype)) is not None:
            return converted
    raise _does_not_fit(given, dtype)


def fill_array(ctx: DeviceContext, value: Any, dtype: Any) -> Array:
    """Return what `resolve_fill` gave as a 0-d array of one of the library's dtypes."""
    if value is None:
        return ctx.xp.zeros((), dtype=dtype, device=ctx.device)
    if not isinstance(dtype, np.dtype):
        return ctx.xp.full((), value, dtype=dtype, device=ctx.device)
    # Made on the host and copied as an array: CuPy flushes a subnormal that comes as a scalar.
    fill = np.zeros(1, dtype)
    try:
        fill[0] = value
    except _CONVERSION_ERRORS:
        raise _does_not_fit(value, dtype) from None
    return ctx.to_device(fill).reshape(())


def _as_scalar(given: Any) -> Any:
    """Return the one value in a 0-d array of any library, or `given` if it is no array."""
    if category_of(type(given)) == "literal" and not isinstance(given, list):
        return given
    array = option_as_array("fill_value", given, ANY)
    if array.shape != () or not is_readable(array):
        raise DomainError(f"fill_value is {given!r}; it must be one value, known at the call")
    return to_host(array)[()]


def _convert_number(value: Any, dtype: str) -> Any:
    """Return a number in `dtype`, or None. Floats may round it, though not to infinity."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if not isinstance(value, Number) or isinstance(value, np.timedelta64):
        return None
    number: Any = value
    converted = np.array(number, "float32" if dtype == "bfloat16" else dtype).item()
    if kind_of(dtype) not in ("float", "complex"):
        return converted if converted == number else None
    limit = _BFLOAT16_OVERFLOW if dtype == "bfloat16" else inf
    parts = (converted.real, number.real), (converted.imag, number.imag)
    overflows = any(abs(new) >= limit and abs(old) != inf for new, old in parts)
    return None if overflows else converted


def _convert_text(value: Any, dtype: str) -> Any:
    """Return a string in `dtype`, or None if it is none or would be cut."""
    if dtype.startswith("StringDType"):
        return value if isinstance(value, str) else None
    converted = np.array(value, dtype).item()
    return converted if isinstance(value, str | bytes) and len(converted) == len(value) else None


def _convert_time(value: Any, dtype: str) -> Any:
    """Return a date or duration in `dtype`, or None if that would round it."""
    if hasattr(value, "to_numpy"):  # NumPy alone would drop pandas' nanoseconds
        value = value.to_numpy()
    if value != value or (isinstance(value, str) and value.lower() == "nat"):
        return np.array("NaT", dtype)[()]
    if dtype.startswith("timedelta") and type(value) is int:  # so many of the dtype's own unit
        return np.array(value).view(dtype)[()]
    time = np.dtype(dtype).type(value)
    converted = time.astype(dtype)
    return converted if np.isnat(time) or converted.astype(time.dtype) == time else None


def _does_not_fit(value: Any, dtype: Any) -> DomainError:
    return DomainError(f"fill_value is {value!r}; it must be a value that {dtype} can hold")
