"""The options that the guards share."""

from typing import Any

import numpy as np

from xops.spec import DomainError, DTypeError


def text(message: Any) -> str:
    """`message`, which must be a string."""
    if not isinstance(message, str):
        raise DTypeError(f"message is of type {type(message).__name__}; it must be a str")
    return str(message)


def switch(name: str, value: Any) -> bool:
    """An option that is on or off."""
    if not isinstance(value, int | np.integer | np.bool) or value not in (0, 1):
        raise DomainError(f"{name} is {value!r}; it must be True or False")
    return bool(value)
