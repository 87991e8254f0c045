"""Rules for the kinds of option that ops share."""

from collections.abc import Collection
from typing import Any

import numpy as np

from xops.spec.errors import DomainError, DTypeError
from xops.spec.shapes import whole_number


def count(name: str, value: Any, least: int) -> int:
    """Validate an option that is an int of `least` or more."""
    number = whole_number(value)
    if number is None or number < least:
        raise DomainError(f"{name} is {value!r}; it must be an int of {least} or more")
    return number


def switch(name: str, value: Any) -> bool:
    """Validate an option that is True or False."""
    if not isinstance(value, int | np.integer | np.bool) or value not in (0, 1):
        raise DomainError(f"{name} is {value!r}; it must be True or False")
    return bool(value)


def choice(name: str, value: Any, allowed: Collection[str]) -> str:
    """Validate an option that is one of some names."""
    if not isinstance(value, str) or value not in allowed:
        raise DomainError(f"{name} is {value!r}; it must be one of {', '.join(allowed)}")
    return value


def text(name: str, value: Any) -> str:
    """Validate an option that is a string."""
    if not isinstance(value, str):
        raise DTypeError(f"{name} is of type {type(value).__name__}; it must be a str")
    return str(value)
