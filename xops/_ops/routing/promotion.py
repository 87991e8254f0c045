"""The dtype of a result whose rows come from several arrays."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from xops.spec import DTypeError

_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}

# The array API standard promotes within each of these sets, and nowhere else.
_PROMOTABLE = (
    _INTEGERS - {"uint64"},
    {name for name in _INTEGERS if name.startswith("u")},
    {"float32", "float64", "complex64", "complex128"},
)


def promoted(dtypes: Sequence[str]) -> str:
    """The dtype that the arrays of `data` share, or that the standard promotes theirs to."""
    distinct = list(dict.fromkeys(dtypes))
    for a, b in combinations(distinct, 2):
        if not any({a, b} <= group for group in _PROMOTABLE):
            raise DTypeError(
                f"data[{dtypes.index(a)}] has dtype {a} and data[{dtypes.index(b)}] {b}, which "
                "the array API standard does not promote; convert them to one dtype"
            )
    return distinct[0] if len(distinct) == 1 else np.result_type(*distinct).name
