"""The options `min` and `max` of check_numerics."""

import math
from typing import Any

import numpy as np

from xops._core.numbers import read_number
from xops.spec import DomainError, DTypeError
from xops.spec.dtypes import BOOL, COMPLEX, FLOAT8, INTEGER

_BFLOAT16_SIGNIFICANT_BITS = 8
_BFLOAT16_SMALLEST = 2.0**-133


def read_bound(name: str, given: Any) -> Any:
    """Return a bound as a number, or None if there is none."""
    bound = None if given is None else read_number(name, given)
    if bound != bound:
        raise DomainError(f"{name} is NaN; it must be a number or None")
    return bound


def fit_bounds(least: Any, greatest: Any, dtype: str) -> tuple[Any, Any] | None:
    """Return the bounds as `Criteria` take them, or None if no value of `dtype` can be outside."""
    if least is None and greatest is None:
        return None
    if dtype in COMPLEX:
        raise DTypeError(
            f"x has dtype {dtype}, whose values have no order; for min and max, check abs(x)"
        )
    least = -math.inf if least is None else least
    greatest = math.inf if greatest is None else greatest
    if least > greatest:
        raise DomainError(f"min is {least} and max is {greatest}; min must not be the greater")
    if dtype in INTEGER | BOOL:
        return _fit_integers(least, greatest, dtype)
    dtype = "float32" if dtype in FLOAT8 else dtype
    low, high = _round_lower_bound(least, dtype), -_round_lower_bound(-greatest, dtype)
    return None if (low, high) == (-math.inf, math.inf) else (low, high)


def _fit_integers(least: Any, greatest: Any, dtype: str) -> tuple[int, int] | None:
    first, last = (0, 1) if dtype in BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if least > last or greatest < first:
        return last, first
    low, high = math.ceil(max(least, first)), math.floor(min(greatest, last))
    return None if (low, high) == (first, last) else (low, high)


def _round_lower_bound(bound: Any, dtype: str) -> Any:
    """Round to `dtype` as `x >= bound` would, so that what was clipped to the bound passes.

    But a positive bound stays positive, since it is there to keep zero out.
    """
    if dtype != "bfloat16":
        rounded, smallest = np.array(bound, dtype).item(), np.finfo(dtype).smallest_subnormal.item()
    else:
        _, exponent = math.frexp(bound)
        smallest = _BFLOAT16_SMALLEST
        spacing = max(math.ldexp(1, exponent - _BFLOAT16_SIGNIFICANT_BITS), smallest)
        rounded = np.float32(np.rint(bound / spacing) * spacing).item()
    return max(rounded, smallest) if bound > 0 else rounded
